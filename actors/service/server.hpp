// The service: its state folder, its sockets and its actors. It never touches CUDA.
#pragma once

#include <stop_token>

#include "actors/service/scheduling/quotas.hpp"
#include "actors/service/sharing/confinement.hpp"
#include "actors/service/slurm/slurm_options.hpp"
#include "actors/steps/calls.hpp"
#include "comm/control/request_sockets.hpp"
#include "config/settings.hpp"
#include "core/environment.hpp"
#include "job/setup/resident_options.hpp"

namespace spdlog {
class logger;
}

namespace troupe::service {

// The step service's resident base.
struct BaseOptions {
  GivenSettings settings;  // They name the model, and have num_processes.
  ResidentOptions room;
  int64_t max_models = 0;
};

struct ServerOptions {
  std::filesystem::path state_dir;
  int64_t slots = 0;
  bool use_cpu = false;
  int64_t max_queued = 0;
  int64_t keep_jobs = 0;
  std::optional<TcpAccess> tcp;
  SharingOptions sharing;
  Quotas quotas;
  Environment environment;
  std::filesystem::path worker_program;
  std::string version;
  std::optional<BaseOptions> base;
  std::optional<SlurmOptions> slurm;  // Without it, jobs run on this host.
};

class Server {
 public:
  // Opens the sockets. Requests queue until run() is called. Throws InputError.
  Server(const ServerOptions& options, spdlog::logger& log);
  ~Server();

  const std::string& endpoint() const;
  const std::string& tcp_endpoint() const;  // Empty without TCP.

  // With a base, this comes before run(). It fetches the base, and returns while the ranks load it. Every
  // copy of the address must be gone before the server is. Throws InputError, or JobStopped after the stop.
  steps::CallAddress start_base(const std::stop_token& stop);

  // Returns after the stop, once the running jobs have saved. Requests are answered until destruction. A
  // failure of the step service has the same effect, and is then thrown.
  void run(const std::stop_token& stop);

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::service
