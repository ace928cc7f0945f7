#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/cli/commands.hpp"
#include "api/cli/json_output.hpp"
#include "config/byte_count.hpp"
#include "config/declarations.hpp"
#include "config/settings_notes.hpp"
#include "core/overloaded.hpp"
#include "job/setup/job_estimate.hpp"

namespace troupe {
namespace {

Json to_json(const MemoryUse& use) {
  return {{"weights", use.weights},       {"gradients", use.gradients},     {"optimizer", use.optimizer},
          {"slots", use.buffers},         {"activations", use.activations}, {"device", use.on_device()},
          {"workspaces", use.workspaces}, {"offloaded", use.offloaded}};
}

// The fields that a job and a proposal share.
Json costs_json(const MemoryUse& use, int64_t host_bytes, const StepEstimate& step) {
  Json sent = Json::object();
  for (const auto& [group, bytes] : step.traffic.sent) sent[name_of(group)] = bytes;
  return {{"memory", to_json(use)},
          {"host_memory", host_bytes},
          {"bytes_per_step", sent},
          {"offload_bytes_per_step", step.traffic.copied},
          {"modelled_step_seconds", step.seconds}};
}

Json to_json(const AssumedRates& rates) {
  return {{"link", std::string(rates.link.setting)},
          {"link_bytes_per_second", rates.link.rate},
          {"network_bytes_per_second", rates.spans_hosts ? Json(rates.network.rate) : Json()},
          {"flops", rates.flops},
          {"device_bytes_per_second", rates.device_memory},
          {"host_bytes_per_second", rates.host_memory},
          {"offload_bytes_per_second", rates.copies}};
}

// Empty for a default.
std::string origin_of(const JobEstimate& estimate, const std::string& name) {
  if (const auto given = estimate.resolved.find(name); given != estimate.resolved.end())
    return given->second.origin;
  const bool follows = name == "per_device_train_batch_size" || name == "gradient_accumulation_steps";
  return follows && estimate.settings.global_batch_size ? "global_batch_size" : "";
}

Json settings_json(const JobEstimate& estimate) {
  const auto typed =
      Overloaded{[]<class T>(const std::optional<T>& value) { return value ? Json(*value) : Json(); },
                 [](const auto& value) { return Json(value); }};
  Json all = Json::object();
  for (const Declaration& setting : declarations()) {
    const std::string name(setting.name);
    const std::string source = origin_of(estimate, name);
    all[name] = {
        {"value", std::visit([&](auto member) { return typed(estimate.settings.*member); }, setting.field)},
        {"origin", source.empty() ? "the default" : source}};
  }
  return all;
}

Json to_json(const JobEstimate& estimate) {
  Json unused = Json::array();
  for (const auto& [key, entry] : notes_in(estimate.resolved, NoteKind::unused))
    unused.push_back({{"name", entry.text}, {"origin", entry.origin}});
  const Mesh mesh(estimate.settings);
  Json proposals = Json::array();
  Json inexact = Json::array();
  for (const Proposal& proposal : estimate.proposals) {
    Json entry = Json::object({{"settings", proposal.changes}});
    if (!proposal.is_exact()) entry["changes_the_numbers"] = proposal.effect;
    entry.update(costs_json(proposal.memory, proposal.host_memory, proposal.step));
    (proposal.is_exact() ? proposals : inexact).push_back(std::move(entry));
  }
  Json all{{"parameters", estimate.parameters},
           {"mesh",
            {{"data", mesh.data_size()},
             {"sequence", mesh.sequence_size()},
             {"tensor", mesh.tensor_size()},
             {"expert", mesh.expert_size()}}},
           {"global_batch_size", estimate.global_batch},
           {"steps", estimate.steps ? Json(*estimate.steps) : Json()}};
  all.update(costs_json(estimate.memory, estimate.host_memory, estimate.step));
  all.update({{"assumed", to_json(estimate.step.rates)},
              {"fits", !estimate.objection},
              {"proposals", proposals},
              {"inexact_proposals", inexact},
              {"settings", settings_json(estimate)},
              {"no_effect", unused}});
  return all;
}

// A line for each setting that was given, and a paragraph for the defaults.
void print_settings(const JobEstimate& estimate) {
  constexpr size_t width = 100;
  std::vector<std::string> defaults{" "};
  fmt::print("Settings:\n");
  for (const Declaration& setting : declarations()) {
    const std::string value = setting.text_in(estimate.settings);
    if (const std::string source = origin_of(estimate, std::string(setting.name)); !source.empty()) {
      fmt::print("  {:<28} {:<16} from {}\n", setting.name, value.empty() ? "none" : value, source);
    } else if (!value.empty()) {
      const std::string entry = fmt::format(" {}={}", setting.name, value);
      if (defaults.back().size() + entry.size() > width) defaults.emplace_back(" ");
      defaults.back() += entry;
    }
  }
  fmt::print("\nBy default:\n{}\n\n", fmt::join(defaults, "\n"));
}

void print_verdict(const JobEstimate& estimate) {
  const std::string& memory = estimate.settings.device_memory;
  if (estimate.objection) {
    fmt::print("\nThe job does not fit: {}.\n{}{}\n", *estimate.objection,
               advice_from(estimate.proposals, estimate.resolved), estimate.advice_on_length);
  } else {
    fmt::print("\nA step takes {}.\n{}\n\nThe job fits{}.\n", estimate.step.time_text(),
               estimate.step.rates.text(), memory.empty() ? "" : " in " + memory);
  }
  const auto needs_host = [](const Proposal& proposal) { return proposal.host_memory > 0; };
  if (!memory.empty() && (estimate.host_memory > 0 || std::ranges::any_of(estimate.proposals, needs_host)))
    fmt::print("The host's memory is not checked, since device_memory may describe another host.\n");
}

void print(const JobEstimate& estimate) {
  const auto print_amount = [](std::string_view what, int64_t bytes) {
    fmt::print("  {:<18}{:>10}\n", what, bytes_text(bytes));
  };
  print_settings(estimate);
  const MemoryUse& use = estimate.memory;
  fmt::print("{}\n\nMemory of the fullest rank:\n", fmt::join(estimate.summary, "\n"));
  print_amount("weights", use.weights);
  print_amount("gradients", use.gradients);
  print_amount("optimizer state", use.optimizer);
  print_amount("ZeRO buffers", use.buffers);
  print_amount("activations", use.activations);
  if (use.workspaces > 0) print_amount("workspaces", use.workspaces);
  print_amount("on the device", use.on_device());
  if (use.offloaded > 0) print_amount("on the host", use.offloaded);
  const StepEstimate& step = estimate.step;
  if (estimate.host_memory > 0) {
    fmt::print("\nMemory of a host:\n");
    print_amount(step.rates.ranks_on_host == 1 ? "its one rank"
                                               : fmt::format("all {} ranks", step.rates.ranks_on_host),
                 estimate.host_memory);
  }
  if (!step.traffic.sent.empty() || step.traffic.copied > 0) fmt::print("\nSent by rank 0 in each step:\n");
  for (const auto& [group, bytes] : step.traffic.sent)
    print_amount(fmt::format("{} group", name_of(group)), bytes);
  if (step.traffic.copied > 0) print_amount("offload copies", step.traffic.copied);
  print_verdict(estimate);
}

}  // namespace

void run_command(const PlanCommand& command, const Environment& environment) {
  std::optional<JobEstimate> estimate;
  on_console(command.settings(), environment,
             [&](JobRequest& request, JobObserver& observer) { estimate.emplace(request, observer); });
  command.json ? print_json(to_json(*estimate)) : print(*estimate);
}

}  // namespace troupe
