#include "api/cli/verify.hpp"

#include <nlohmann/json.hpp>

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
  if (find_launch(parse_settings(given), environment).machines > 1)
    throw InputError(
        "troupe verify runs all ranks on one host, sharing its devices if need be; start it once, without a "
        "launcher or num_machines");
  Verdict verdict;
  on_console(given, environment, [&](JobRequest& request, JobObserver& observer) {
    verdict = verify_job(request, command.options, observer);
  });

  const auto& [steps, first, largest] = verdict.comparison;
  if (command.json) {
    print_json({{"agrees", !first},
                {"steps", steps},
                {"layers", verdict.layers},
                {"largest_difference", to_json(largest)},
                {"first_beyond_tolerance", first ? to_json(*first) : Json()}});
  }
  if (first) {
    throw RunError(
        "the layout differs from one rank, first in step {} in {}: by {:.2g} of its size, where {:.2g} is "
        "allowed",
        first->step, first->what, first->error, first->allowed);
  }
  if (command.json) return;
  fmt::print(
      "The layout gives the one-rank result in {} steps, with {} of {} layers.\nThe largest difference is "
      "{:.2g}, in step {} in {}; {:.2g} is allowed.\n",
      steps, verdict.layers, verdict.model_layers, largest.error, largest.step, largest.what,
      largest.allowed);
}

}  // namespace troupe
