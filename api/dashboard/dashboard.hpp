// A read-only web page and Prometheus metrics for one service, of which it is an ordinary client. It owns a
// port on loopback and the threads that answer there.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace troupe {

class Dashboard {
 public:
  // Port 0 takes any free one. The token is random, and outlives the process if it has a file. Throws
  // InputError if the port is taken or the file holds something else.
  Dashboard(std::string service_endpoint, int port, const std::filesystem::path& token_file = {});
  ~Dashboard();

  // It holds the token.
  std::string url() const;

 private:
  class Server;

  std::unique_ptr<Server> server_;
};

}  // namespace troupe
