#include "job/trackers/tensorboard_log.hpp"

#include <fmt/chrono.h>
#include <spdlog/logger.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "comm/control/addresses.hpp"
#include "core/error.hpp"
#include "job/trackers/tracker.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A folder without a name of the user's ends in the run's id, by which a resumed job finds it again.
fs::path folder_for(const Settings& settings, const std::string& run_id) {
  if (!settings.logging_dir.empty()) return settings.logging_dir;
  std::string name = settings.run_name;
  std::ranges::replace(name, '/', '-');
  const fs::path runs = fs::path(settings.output_dir) / "runs";
  if (!name.empty()) return runs / name;
  const std::string ending = "_" + run_id.substr(0, 8);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(runs, absent)) {
    if (entry.path().string().ends_with(ending)) return entry.path();
  }
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return runs / fmt::format("{:%b%d_%H-%M-%S}_{}{}", local, host_name(), ending);
}

bool holds_events(const fs::path& folder) {
  return std::any_of(fs::directory_iterator(folder), fs::directory_iterator(), [](const fs::path& file) {
    return file.filename().string().starts_with("events.out.tfevents.");
  });
}

// Only the entries of training steps give the epoch, so that no tag has a step twice.
EventFile::Scalars scalars_of(const Json& entry) {
  EventFile::Scalars scalars;
  for (const auto& [key, value] : entry.items()) {
    if (!value.is_number() || key == "step" || (key == "epoch" && !entry.contains("loss"))) continue;
    scalars.emplace_back(sectioned_name(key), value.get<double>());
  }
  return scalars;
}

}  // namespace

TensorBoardLog::TensorBoardLog(const Settings& settings, const std::string& run_id, spdlog::logger& log)
    : log_(log) {
  const fs::path folder = folder_for(settings, run_id);
  const auto refuse = [&](const std::string& reason) {
    throw InputError("cannot write TensorBoard's files in {}: {}; choose another logging_dir",
                     folder.string(), reason);
  };
  try {
    fs::create_directories(folder);
    has_earlier_steps_ = holds_events(folder);
    file_.emplace(folder, host_name());
  } catch (const fs::filesystem_error& error) {
    refuse(error.code().message());
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  log.info("Logs:   tensorboard --logdir {}", folder.string());
}

// The checkpoint's own step is withdrawn and written again too, since its evaluation may be repeated. A
// folder that is new gets the whole log.
void TensorBoardLog::take_up(const History& history) {
  const int64_t first_step = std::exchange(has_earlier_steps_, true) ? history.steps_done() : 0;
  file_->start_over_at(first_step);
  const std::vector<std::string>& entries = history.entries();
  entries_seen_ = entries.size();
  while (entries_seen_ > 0 && Json::parse(entries[entries_seen_ - 1]).at("step") >= first_step)
    --entries_seen_;
  follow(history);
}

void TensorBoardLog::follow(const History& history) {
  for (; entries_seen_ < history.entries().size(); ++entries_seen_) {
    const Json entry = Json::parse(history.entries()[entries_seen_]);
    file_->add(entry.at("step"), scalars_of(entry));
  }
  try {
    file_->flush();
  } catch (const RunError& error) {
    if (!std::exchange(has_warned_, true))
      log_.warn("{}. The run goes on, and TensorBoard's log will catch up if that mends", error.what());
  }
}

}  // namespace troupe
