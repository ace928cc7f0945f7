// `troupe serve`
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe {

// Each field is the flag of its name.
struct ServeCommand {
  std::string state_dir;
  int64_t slots = 0;     // 0 for one for each GPU, or else for each core.
  bool use_cpu = false;  // Even if there are GPUs.
  int64_t max_queued = 10'000;
  int64_t keep_jobs = 100'000;  // Finished ones.

  std::string listen;       // tcp://ADDRESS:PORT
  std::string server_key;   // A .key_secret file.
  std::string client_keys;  // A folder of .key files.
  // Folders that TCP clients' jobs may read and write, and that they may only read. Both flags may be
  // repeated.
  std::vector<std::string> allow_dir;
  std::vector<std::string> allow_read_dir;
  bool allow_hub = false;  // Whether these jobs may name models on the hub.

  int dashboard_port = 0;  // 0 for any.
  bool no_dashboard = false;
  bool json = false;  // Print the endpoints and the dashboard's URL once the service listens.
};

void run_command(const ServeCommand& command, const Environment& environment);

}  // namespace troupe
