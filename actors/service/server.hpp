// The service: its state folder, its sockets and its actors. It never touches CUDA.
#pragma once

#include <stop_token>

#include "actors/service/confinement.hpp"
#include "comm/control/request_sockets.hpp"
#include "core/environment.hpp"

namespace spdlog {
class logger;
}

namespace troupe::service {

struct ServerOptions {
  std::filesystem::path state_dir;
  int64_t slots = 0;
  bool use_cpu = false;
  int64_t max_queued = 0;
  int64_t keep_jobs = 0;
  std::optional<TcpAccess> tcp;
  Confinement confinement;
  Environment environment;
  std::filesystem::path worker_program;
  std::string version;
};

class Server {
 public:
  // Opens the sockets. Requests queue until run() is called. Throws InputError.
  Server(const ServerOptions& options, spdlog::logger& log);
  ~Server();

  const std::string& endpoint() const;
  const std::string& tcp_endpoint() const;  // Empty without TCP.

  // Returns after the stop, once the running jobs have saved. Requests are answered until destruction.
  void run(const std::stop_token& stop);

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::service
