#include "api/cli/plan.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "actors/service/job_forecast.hpp"
#include "api/cli/json_output.hpp"
#include "config/asides.hpp"
#include "config/byte_count.hpp"
#include "config/declarations.hpp"
#include "core/overloaded.hpp"

namespace troupe {
namespace {

Json to_json(const MemoryUse& use) {
  return {{"weights", use.weights},    {"gradients", use.gradients},     {"optimizer", use.optimizer},
          {"slots", use.slots},        {"activations", use.activations}, {"device", use.on_device()},
          {"offloaded", use.offloaded}};
}

Json settings_json(const JobForecast& forecast) {
  const auto typed =
      Overloaded{[]<class T>(const std::optional<T>& value) { return value ? Json(*value) : Json(); },
                 [](const auto& value) { return Json(value); }};
  Json all = Json::object();
  for (const Declaration& setting : declarations()) {
    const std::string name(setting.name);
    const auto given = forecast.resolved.find(name);
    all[name] = {
        {"value", std::visit([&](auto member) { return typed(forecast.settings.*member); }, setting.field)},
        {"origin", given != forecast.resolved.end() ? given->second.origin : "the default"}};
  }
  return all;
}

Json to_json(const JobForecast& forecast) {
  Json unused = Json::array();
  for (const auto& [key, entry] : asides_in(forecast.resolved, Aside::unused))
    unused.push_back({{"name", entry.text}, {"origin", entry.origin}});
  const Mesh mesh(forecast.settings);
  Json traffic = Json::object();
  for (const auto& [group, bytes] : forecast.bytes_per_step) traffic[name_of(group)] = bytes;
  Json proposals = Json::array();
  for (const Proposal& proposal : forecast.proposals.value_or(std::vector<Proposal>()))
    proposals.push_back({{"settings", proposal.changes}, {"memory", to_json(proposal.memory)}});
  return {{"parameters", forecast.parameters},
          {"mesh",
           {{"data", mesh.data_size()}, {"sequence", mesh.sequence_size()}, {"tensor", mesh.tensor_size()}}},
          {"global_batch_size", forecast.global_batch},
          {"steps", forecast.steps ? Json(*forecast.steps) : Json()},
          {"memory", to_json(forecast.memory)},
          {"bytes_per_step", traffic},
          {"fits", !forecast.objection},
          {"proposals", proposals},
          {"settings", settings_json(forecast)},
          {"no_effect", unused}};
}

// A line for each setting that was given, and a paragraph for the defaults.
void print_settings(const JobForecast& forecast) {
  constexpr size_t width = 100;
  std::vector<std::string> defaults{" "};
  fmt::print("Settings:\n");
  for (const Declaration& setting : declarations()) {
    const std::string value = setting.text_in(forecast.settings);
    if (const auto given = forecast.resolved.find(std::string(setting.name));
        given != forecast.resolved.end()) {
      fmt::print("  {:<28} {:<16} from {}\n", setting.name, value.empty() ? "none" : value,
                 given->second.origin);
    } else if (!value.empty()) {
      const std::string entry = fmt::format(" {}={}", setting.name, value);
      if (defaults.back().size() + entry.size() > width) defaults.emplace_back(" ");
      defaults.back() += entry;
    }
  }
  fmt::print("\nBy default:\n{}\n\n", fmt::join(defaults, "\n"));
}

void print(const JobForecast& forecast) {
  const auto print_amount = [](std::string_view what, int64_t bytes) {
    fmt::print("  {:<18}{:>10}\n", what, bytes_text(bytes));
  };
  print_settings(forecast);
  const MemoryUse& use = forecast.memory;
  fmt::print("{}\n\nMemory of the fullest rank:\n", fmt::join(forecast.summary, "\n"));
  print_amount("weights", use.weights);
  print_amount("gradients", use.gradients);
  print_amount("optimizer state", use.optimizer);
  print_amount("slots", use.slots);
  print_amount("activations", use.activations);
  print_amount("on the device", use.on_device());
  if (use.offloaded > 0) print_amount("on the host", use.offloaded);
  if (!forecast.bytes_per_step.empty()) fmt::print("\nSent by rank 0 in each step:\n");
  for (const auto& [group, bytes] : forecast.bytes_per_step)
    print_amount(fmt::format("{} group", name_of(group)), bytes);
  if (forecast.objection) {
    fmt::print("\nThe job does not fit: {}.\n", *forecast.objection);
  } else {
    fmt::print("\nThe job fits {}.\n", forecast.settings.device_memory.empty()
                                           ? "on this host"
                                           : "in " + forecast.settings.device_memory);
  }
  if (forecast.proposals) fmt::print("{}\n", advice_from(*forecast.proposals, forecast.resolved));
}

}  // namespace

void run_command(const PlanCommand& command, const Environment& environment) {
  std::optional<JobForecast> forecast;
  on_console(command.settings(), environment,
             [&](JobRequest& request, JobObserver& observer) { forecast.emplace(request, observer); });
  command.json ? print_json(to_json(*forecast)) : print(*forecast);
}

}  // namespace troupe
