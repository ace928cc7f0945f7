#include "job/trackers/tracker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "config/declarations.hpp"
#include "config/number.hpp"
#include "core/error.hpp"
#include "core/overloaded.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

// Each resume adds a name to the lineage. The run began with the one after the last fork, or after the
// unnamed runs of format 1, which all jobs of that format share.
std::string first_name_of_run(const std::vector<std::string>& lineage) {
  const auto first = std::find_if(lineage.rbegin(), lineage.rend(), [](const std::string& name) {
                       return name == Manifest::format_1_run || name.starts_with("fork-");
                     }).base();
  TROUPE_ASSERT(first != lineage.end());
  return *first;
}

// A layout counts by its global batch. Other data or weights under the same paths need resume_with_changes.
bool decides_curves(const Declaration& setting) {
  for (const std::string_view group : {"Model", "Layout", "Memory", "GPU", "Hosts", "Recovery", "Output"}) {
    if (setting.group == group)
      return setting.name == "resume_with_changes" || setting.name == "logging_steps";
  }
  return true;
}

}  // namespace

std::string sectioned_name(const std::string& key) {
  constexpr std::string_view prefix = "eval_";
  return key.starts_with(prefix) ? "eval/" + key.substr(prefix.size()) : "train/" + key;
}

int64_t timestamp_now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

TrackedRun::TrackedRun(const Settings& job, const std::vector<std::string>& lineage)
    : settings(job), id(checksum_text(checksum_of_text(first_name_of_run(lineage)))) {
  uint64_t checksum = checksum_of_text(id, global_batch_for(settings));
  for (const Declaration& setting : declarations()) {
    // Defaults stay out, so that a release with more settings gives the same recipe.
    if (const std::string text = setting.text_in(settings);
        decides_curves(setting) && text != setting.default_text())
      checksum = checksum_of_text(fmt::format("{}={}", setting.name, text), checksum);
  }
  recipe = checksum_text(checksum);
}

Json TrackedRun::params() const {
  const auto as_json = Overloaded{[]<class T>(const std::optional<T>& value) { return Json(*value); },
                                  [](const auto& value) { return Json(value); }};
  Json values = Json::object();
  for (const Declaration& setting : declarations()) {
    const std::string name(setting.name);
    if (setting.text_in(settings).empty() || name.starts_with("resume_") || name == "overwrite_output_dir")
      continue;
    values[name] = std::visit([&](auto field) { return as_json(settings.*field); }, setting.field);
  }
  // A path need not be valid UTF-8.
  return Json::parse(values.dump(-1, ' ', false, Json::error_handler_t::replace));
}

StartingLog::StartingLog(const History& history) : steps_done(history.steps_done()) {
  for (const std::string& text : history.entries()) {
    const Json loss = Json::parse(text).value("loss", Json());
    if (loss.is_number()) losses.push_back(loss.get<double>());
  }
}

std::optional<std::string> StartingLog::mark_for(const HeldRun& held, const std::string& recipe) const {
  const std::string prefix = recipe + " from step ";
  if (held.mark.starts_with(prefix) &&
      parse_number(held.mark.substr(prefix.size())).value_or(0) <= static_cast<double>(steps_done))
    return held.mark;
  if (held.last_step > steps_done || (held.last_loss && std::ranges::count(losses, *held.last_loss) == 0))
    return std::nullopt;
  return prefix + std::to_string(steps_done);
}

}  // namespace troupe
