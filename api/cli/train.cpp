#include "api/cli/train.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "api/cli/console.hpp"
#include "api/cli/interruption.hpp"
#include "api/cli/json_output.hpp"
#include "config/yaml_settings.hpp"

namespace troupe {

JobResult train_on_console(const GivenSettings& given, const Environment& environment) {
  const Settings settings = parse_settings(given);
  Console console(settings.log_level, !settings.disable_tqdm && environment.get("TERM") != "dumb");
  const Interruption interruption;
  JobResult result;
  try {
    result = run_job({given, environment, this_program(), interruption.token()}, console);
  } catch (const std::exception&) {
    interruption.check();
    throw;
  }
  console.log().info("Trained on {} tokens in {} ({:.0f} tokens/s). The model is in {}", result.tokens,
                     duration_text(result.seconds), static_cast<double>(result.tokens) / result.seconds,
                     result.output_dir.string());
  return result;
}

void run_command(const TrainCommand& command, const Environment& environment) {
  GivenSettings given = command.flags;
  // Merging keeps the entries that are there, so flags win.
  if (!command.job_file.empty()) given.merge(read_job_file(command.job_file));
  const JobResult result = train_on_console(given, environment);
  if (!command.json) return;
  print_json({{"output_dir", result.output_dir.string()},
              {"steps", result.steps},
              {"num_tokens", result.tokens},
              {"train_runtime", result.seconds},
              {"train_loss", result.train_loss},
              {"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()}});
}

}  // namespace troupe
