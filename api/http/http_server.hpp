// An HTTP server for requests without a body, one to a connection. It limits the size of a request's head,
// the time that the head takes to arrive, and the open connections, which share the service's descriptors.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

namespace troupe {

class HttpServer {
 public:
  struct Request {
    std::string method;
    std::string path;  // It and the query are not percent-decoded.
    std::string query;
    std::string host;
    std::string authorization;
  };

  struct Response {
    int status = 200;
    std::string body;
    const char* media_type = "text/plain; charset=utf-8";
    std::map<std::string, std::string> headers;
  };

  // It runs on several threads, may block, and must not throw.
  using Handler = std::function<Response(const Request&)>;

  // Port 0 stands for any. Throws std::system_error if it cannot listen.
  HttpServer(const std::string& address, int port, Handler handler);
  ~HttpServer();

  int port() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe
