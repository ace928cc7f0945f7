#include "config/settings_report.hpp"

#include <fmt/format.h>

#include "config/settings_layer.hpp"

namespace troupe {
namespace {

// "steps_per_print, zero_optimization.{overlap_comm, sub_group_size}"
std::string grouped(const std::vector<std::string>& names) {
  std::map<std::string, std::vector<std::string>> by_block;
  for (const std::string& name : names) {
    const size_t dot = name.find('.');
    dot == std::string::npos ? void(by_block[name])
                             : by_block[name.substr(0, dot + 1)].push_back(name.substr(dot + 1));
  }
  std::vector<std::string> parts;
  parts.reserve(by_block.size());
  for (const auto& [block, keys] : by_block) {
    const std::string inside = fmt::format("{}", fmt::join(keys, ", "));
    parts.push_back(keys.size() > 1 ? fmt::format("{}{{{}}}", block, inside) : block + inside);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<std::string> defaults_unlike_trl(const GivenSettings& resolved, const Settings& settings) {
  std::vector<std::string> differences;
  const Goal goal = settings.goal();
  if (goal != Goal::sft && goal != Goal::grpo && !settings.max_length)
    differences.emplace_back("max_length the model's context (TRL: 1024)");
  if (goal == Goal::sft && !resolved.contains("learning_rate"))
    differences.push_back(fmt::format("learning_rate {} (TRL: 2e-05)", settings.learning_rate));
  const auto bf16 = resolved.find("bf16");
  if ((bf16 == resolved.end() || bf16->second.origin.starts_with("the default")) &&
      settings.dtype() == DType::f32)
    differences.emplace_back("fp32 (TRL: bf16)");
  if (!resolved.contains("gradient_checkpointing"))
    differences.emplace_back("gradient_checkpointing off (TRL: on)");
  return differences;
}

}  // namespace

SettingsReport::SettingsReport(const GivenSettings& resolved) {
  std::map<std::string, std::vector<std::string>> unused;
  for (const auto& [key, entry] : notes_in(resolved, NoteKind::unused))
    unused[source_in(entry.origin)].push_back(entry.text);
  for (const auto& [source, names] : unused)
    warnings.push_back(fmt::format("no effect, from {}: {}", source, grouped(names)));
  for (const auto& [key, entry] : notes_in(resolved, NoteKind::warning)) warnings.push_back(entry.text);
  for (const auto& [key, entry] : notes_in(resolved, NoteKind::remark)) remarks.push_back(entry.text);
  const Settings settings = parse_settings(resolved);
  const std::vector<std::string> differences = defaults_unlike_trl(resolved, settings);
  if (differences.empty()) return;
  defaults = fmt::format("Defaults {}: {}",
                         settings.goal() == Goal::sft ? "as in transformers, not TRL" : "unlike TRL's",
                         fmt::join(differences, ", "));
}

}  // namespace troupe
