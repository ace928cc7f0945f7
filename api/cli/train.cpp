#include "api/cli/train.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/service/job_setup.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"

namespace troupe {

JobResult train_on_console(const GivenSettings& given, const Environment& environment,
                           const std::optional<Launch>& launch) {
  JobResult result;
  on_console(
      launch ? given : unreported(given), environment, [&](JobRequest& request, JobObserver& observer) {
        request.launch = launch.value_or(Launch{});
        request.saves_when_stopped = launch.has_value();
        result = run_job(request, observer);
        if (request.launch.machine != 0) return;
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
            {"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()}};
  if (result.eval_accuracy) json["eval_accuracy"] = *result.eval_accuracy;
  if (result.eval_f1) json["eval_f1"] = *result.eval_f1;
  if (result.best)
    json.update({{"best_global_step", result.best->step}, {"best_metric", result.best->metric}});
  print_json(json);
}

}  // namespace troupe
