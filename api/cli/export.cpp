#include <spdlog/logger.h>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "core/error.hpp"
#include "job/output/output_folder.hpp"
#include "job/setup/model_finder.hpp"

namespace troupe {

void run_command(const ExportCommand& command, const Environment& environment) {
  if (std::error_code absent;
      std::filesystem::equivalent(command.model_name_or_path, command.output_dir, absent))
    throw InputError("output_dir {} is the checkpoint itself; choose another", command.output_dir);
  Console console(environment);
  OutputFolder output(command.output_dir, command.overwrite_output_dir);
  export_checkpoint(command.model_name_or_path, output.staging(), console);
  output.publish();
  console.log().info("The model of {} is in {}", command.model_name_or_path, output.path().string());
}

}  // namespace troupe
