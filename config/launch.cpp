#include "config/launch.hpp"

#include <array>
#include <cmath>

#include "config/number.hpp"
#include "core/error.hpp"
#include "core/partition.hpp"

namespace troupe {
namespace {

constexpr int64_t most_machines = 1024;

// The names of a launcher's variables. It tells either the processes on this host, or the hosts.
struct Launcher {
  const char* index;
  const char* count;
  const char* on_host;
  const char* hosts;
};

// Inner launchers come first: srun may start mpirun or torchrun. A batch script alone has no step variables.
constexpr std::array launchers{
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", ""},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", ""},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_NODES"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_STEP_NUM_NODES"},
};

std::optional<int64_t> read_count(const Environment& environment, const char* name, int64_t least,
                                  int64_t most) {
  const std::optional<std::string> text = environment.get(name);
  if (!text) return std::nullopt;
  const double number = parse_number(*text).value_or(-1);
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most)) {
    throw InputError("the launcher's variable {} is '{}'; it takes a whole number from {} to {}", name, *text,
                     least, most);
  }
  return static_cast<int64_t>(number);
}

std::optional<Launch> from_launcher(const Environment& environment) {
  for (const Launcher& launcher : launchers) {
    if (!environment.get(launcher.index) || !environment.get(launcher.count)) continue;
    // In `srun --pty bash` the step's other tasks are shells, which start nothing.
    if (environment.get("SLURM_PTY_PORT") && *launcher.hosts != '\0' && !environment.get(launcher.on_host))
      continue;
    const int64_t count = *read_count(environment, launcher.count, 1, most_machines);
    if (count == 1) return std::nullopt;
    const int64_t hosts = read_count(environment, launcher.hosts, 1, most_machines).value_or(count);
    return Launch{*read_count(environment, launcher.index, 0, count - 1), count,
                  read_count(environment, launcher.on_host, 1, count).value_or(ceil_div(count, hosts)),
                  environment.get("MASTER_ADDR").value_or("")};
  }
  return std::nullopt;
}

Launch from_settings(const Settings& settings) {
  const int64_t machines = settings.num_machines;
  if (machines > 1 && !settings.machine_rank)
    throw InputError("num_machines is {}, so each host needs its own machine_rank, from 0 to {}", machines,
                     machines - 1);
  if (settings.machine_rank >= machines)
    throw InputError("machine_rank {} is not below num_machines {}; machines count from 0",
                     *settings.machine_rank, machines);
  const bool loopback =
      settings.main_process_ip == "localhost" || settings.main_process_ip.starts_with("127.");
  return {settings.machine_rank.value_or(0), machines, loopback ? machines : 1};
}

}  // namespace

Launch find_launch(const Settings& settings, const Environment& environment) {
  const std::optional<Launch> launched = from_launcher(environment);
  Launch launch = launched ? *launched : from_settings(settings);
  if (!settings.main_process_ip.empty()) launch.main_address = settings.main_process_ip;
  if (launch.is_one_host()) launch.main_address = "127.0.0.1";
  return launch;
}

}  // namespace troupe
