#include "job/setup/proposal.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/byte_count.hpp"
#include "config/settings_notes.hpp"

namespace troupe {

std::string Proposal::text() const {
  std::vector<std::string> flags;
  flags.reserve(changes.size());
  for (const auto& [name, value] : changes) flags.push_back(fmt::format("--{} {}", name, value));
  std::string text = fmt::format("{}", fmt::join(flags, " "));
  if (!is_exact()) text += "\n      changes the numbers: " + effect;
  text += fmt::format("\n      memory: {} on the device", bytes_text(memory.on_device()));
  if (host_memory > 0) text += fmt::format(", {} on the host for all its ranks", bytes_text(host_memory));
  text += fmt::format("\n      a step: {}", step.time_text());
  for (const GroupKind group :
       {GroupKind::data, GroupKind::tensor, GroupKind::sequence, GroupKind::expert, GroupKind::expert_data}) {
    if (const auto sent = step.traffic.sent.find(group); sent != step.traffic.sent.end())
      text += fmt::format(", {} sent in the {} group", bytes_text(sent->second), name_of(group));
  }
  if (step.traffic.copied > 0)
    text += fmt::format(", {} copied for offload", bytes_text(step.traffic.copied));
  return text;
}

std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved) {
  if (proposals.empty())
    return "No layout of these ranks fits; use more devices, a lower max_length, or bf16 if the job is in "
           "fp32";
  std::string text = proposals.front().is_exact()
                         ? "These fit, and give the same result. The likely fastest is first:"
                         : "No layout of these ranks fits with the same result.";
  const auto first_inexact = std::ranges::find_if_not(proposals, &Proposal::is_exact);
  for (auto proposal = proposals.begin(); proposal != proposals.end(); ++proposal) {
    if (proposal == first_inexact) text += "\nThese fit, but CHANGE THE NUMBERS. The mildest is first:";
    text += "\n  " + proposal->text();
  }
  text += "\n" + proposals.front().step.rates.text();
  for (const auto& pinned : notes_in(resolved, NoteKind::pinned)) {
    if (std::ranges::any_of(proposals,
                            [&](const Proposal& each) { return each.changes.contains(pinned.first); }))
      text += fmt::format("\n{} is fixed in {}; change it there, or make it \"auto\"", pinned.first,
                          pinned.second.origin);
  }
  return text;
}

}  // namespace troupe
