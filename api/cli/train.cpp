#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
#include "api/cli/scoring.hpp"
#include "config/settings_notes.hpp"
#include "io/hub/hub_settings.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {
namespace {

// `accelerate launch` would take ranks, ZeRO and precision from it.
void mention_default_accelerate_file(const GivenSettings& given, const Environment& environment,
                                     spdlog::logger& log) {
  const std::optional<std::filesystem::path> home = hugging_face_home(environment);
  if (!home || given.contains(note_name(NoteKind::pending, "config_file"))) return;
  const std::filesystem::path file = *home / "accelerate" / "default_config.yaml";
  if (is_file(file))
    log.info("Note:   accelerate's {} is not read; pass it as --config_file to use it", file.string());
}

}  // namespace

JobResult train_on_console(const GivenSettings& given, const Environment& environment,
                           const std::optional<Launch>& launch) {
  JobResult result;
  on_console(
      launch ? given : unreported(given), environment, [&](JobRequest& request, JobObserver& observer) {
        request.launch = launch.value_or(Launch{});
        request.saves_when_stopped = launch.has_value();
        if (launch && launch->machine == 0)
          mention_default_accelerate_file(given, environment, observer.log());
        result = run_job(request, observer);
        if (request.launch.machine != 0) return;
        if (result.metrics.f1) observer.log().info(class_table(result));
        observer.log().info("Trained on {} tokens in {} ({:.0f} tokens/s). The model is in {}", result.tokens,
                            duration_text(result.seconds),
                            static_cast<double>(result.tokens) / result.seconds, result.output_dir.string());
      });
  return result;
}

void run_command(const TrainCommand& command, const Environment& environment) {
  const GivenSettings given = command.settings();
  const Launch launch = find_launch(parse_settings(given), environment);
  const JobResult result = train_on_console(given, environment, launch);
  if (!command.json || launch.machine != 0) return;
  Json json{{"output_dir", result.output_dir.string()},
            {"steps", result.steps},
            {"num_tokens", result.tokens},
            {"train_runtime", result.seconds},
            {"train_loss", result.train_loss},
            {"dtype", name_of(result.dtype)},
            {"slow_calls", result.slow_calls}};
  json.update(scores_json(result));
  if (result.best)
    json.update({{"best_global_step", result.best->step}, {"best_metric", result.best->metric}});
  print_json(json);
}

}  // namespace troupe
