#include "actors/service/slurm/batch_job.hpp"
#include "api/cli/commands.hpp"
#include "api/cli/interruption.hpp"

namespace troupe {

void run_command(const SlurmJobCommand& command, const Environment& environment) {
  const Interruption interruption;
  if (command.other)
    return service::slurm::run_other_machine(command.folder, environment, interruption.token());
  service::slurm::run_batch_job(command.folder, environment, interruption.token());
}

}  // namespace troupe
