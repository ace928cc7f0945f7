// An HTTP/1.1 server. It limits the size of a request, the time that it takes to arrive, the bodies in
// memory, and the open connections, which share the service's descriptors.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/file.hpp"

namespace troupe {

class HttpServer {
  class Listener;
  struct Link;

 public:
  struct Request {
    std::string method;
    std::string path;  // It and the query are not percent-decoded.
    std::string query;
    std::string host;
    std::string authorization;
    std::map<std::string, std::string> headers;  // By their names in lower case.
    std::string body;
  };

  struct Response {
    int status = 200;
    std::string body;
    const char* media_type = "text/plain; charset=utf-8";
    std::map<std::string, std::string> headers;
    std::shared_ptr<const File> file;  // It is streamed in place of the body.
  };

  // A request that waits for its response, and holds no thread. Any thread may use it, and it does nothing
  // once the server is gone.
  class Exchange {
   public:
    void respond(Response response) const;

    // Runs `work`, which must not throw, on a thread of the handlers.
    void resume(std::function<void()> work) const;

   private:
    friend Listener;
    Exchange(std::shared_ptr<Link> link, int64_t number) : link_(std::move(link)), number_(number) {}

    std::shared_ptr<Link> link_;
    int64_t number_;
  };

  // Handlers run on several threads, may block, and must not throw.
  using Handler = std::function<Response(const Request&)>;
  using LateHandler = std::function<void(const Request&, const Exchange&)>;

  struct Options {
    size_t handler_threads = 8;
    int most_connections = 64;
    int busy_status = 503;
    // With zero, no body is read, and a connection serves one request.
    int64_t largest_body = 0;
    // Of requests and responses in memory. Those under 16 KiB do not count.
    int64_t most_body_bytes = INT64_MAX;
    std::chrono::seconds head_time{2};  // From the connection's start or its last response.
    // A body may take this long, and a second more for each so many bytes.
    std::chrono::seconds body_time{5};
    int64_t slowest_rate = INT64_MAX;
    // Sees a request before its body is read, and may refuse it. It must neither block nor throw.
    std::function<std::optional<Response>(const Request&)> screen;
    // Words the server's own refusals. By default they are plain text.
    std::function<Response(int status, const std::string& reason)> refusal;
  };

  // Port 0 stands for any. Both throw std::system_error if they cannot listen.
  HttpServer(const std::string& address, int port, Handler handler);
  HttpServer(const std::string& address, int port, Options options, LateHandler handler);
  ~HttpServer();

  int port() const;

 private:
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe
