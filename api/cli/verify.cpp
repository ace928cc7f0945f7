#include <nlohmann/json.hpp>

#include "api/cli/commands.hpp"
#include "api/cli/json_output.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

Json to_json(const Discrepancy& found) {
  return {{"step", found.step}, {"what", found.what}, {"error", found.error}, {"allowed", found.allowed}};
}

}  // namespace

void run_command(const VerifyCommand& command, const Environment& environment) {
  const GivenSettings given = command.settings();
  const Settings settings = parse_settings(given);
  if (settings.num_machines > 1 || find_launch(settings, environment).machines > 1)
    throw InputError(
        "troupe verify runs all ranks on one host, sharing its devices if need be; start it once, without a "
        "launcher or num_machines");
  Verdict verdict;
  on_console(given, environment, [&](JobRequest& request, JobObserver& observer) {
    verdict = verify_job(request, command.options, observer);
  });

  const auto& [steps, cut_short, first, largest] = verdict.comparison;
  if (command.json) {
    print_json({{"agrees", !first},
                {"steps", steps},
                {"cut_short", cut_short},
                {"layers", verdict.layers},
                {"largest_difference", to_json(largest)},
                {"first_beyond_tolerance", first ? to_json(*first) : Json()}});
  }
  if (first) {
    throw RunError(
        "the layout differs from one rank, first in step {} in {}: by {:.2g} of its size, where {:.2g} is "
        "allowed{}",
        first->step, first->what, first->error, first->allowed,
        first->what.find(".experts.") == std::string::npos
            ? ""
            : ". In half precision, rounding alone can send tokens to other experts; --bf16 false rules that "
              "out");
  }
  if (command.json) return;
  fmt::print(
      "The layout gives the one-rank result in {} steps, with {} of {} layers.\nThe largest difference is "
      "{:.2g}, in step {} in {}; {:.2g} is allowed.\n",
      steps, verdict.layers, verdict.model_layers, largest.error, largest.step, largest.what,
      largest.allowed);
  if (cut_short)
    fmt::print(
        "The next step overflowed in only one run, so the weights were not compared; a lower "
        "initial_scale_power avoids that.\n");
}

}  // namespace troupe
