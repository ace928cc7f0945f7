#include "actors/service/requests/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "actors/service/requests/checker.hpp"
#include "config/resolution.hpp"
#include "config/settings_report.hpp"
#include "core/text_encoding.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr const char* grid_origin = "the grid";

// Each setting of the grid, with one of its values.
using GridPoint = std::vector<std::pair<std::string, std::string>>;

GridPoint point_of(const std::vector<GridAxis>& grid, int64_t index) {
  GridPoint point(grid.size());
  for (size_t axis = grid.size(); axis-- > 0; index /= std::ssize(grid[axis].values))
    point[axis] = {grid[axis].name, grid[axis].values[index % std::ssize(grid[axis].values)]};
  return point;
}

// "3-learning_rate-0.001_lora_r-8". It is also a valid name on the hub, where push_to_hub takes it from.
std::string folder_for(const GridPoint& point, int64_t number) {
  constexpr size_t most_value_bytes = 24;
  constexpr size_t most_folder_bytes = 90;
  std::string words = std::to_string(number);
  for (const auto& [name, value] : point) {
    const std::string last_part = value.substr(value.rfind('/', value.size() - 2) + 1);
    words += fmt::format("{}{}-{}", &name == &point.front().first ? "-" : "_", name,
                         last_part.substr(0, most_value_bytes));
  }
  const auto is_plain = [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) != 0; };
  std::string folder;
  for (const char letter : words.substr(0, most_folder_bytes)) {
    if (is_plain(letter)) {
      folder += letter;
    } else if (is_plain(folder.back())) {
      folder += letter == '.' || letter == '_' ? letter : '-';
    }
  }
  if (!is_plain(folder.back())) folder.pop_back();
  return folder;
}

CheckedJob check_point(const message::Submit& submit, int64_t index, GivenSettings own, const JobHost& host) {
  message::Submit single = submit;
  for (const auto& [name, value] : point_of(submit.grid, index)) own[name] = {value, grid_origin};
  for (auto& [name, value] : own) single.settings[name] = std::move(value);
  try {
    return check_job(single, host);
  } catch (const InputError& error) {
    refuse_sweep(submit.grid, index, error);
  }
}

// The names that keep one job's results apart from the others'.
GivenSettings own_names(const CheckedJob& common, const GridPoint& point, int64_t number) {
  constexpr size_t most_stem_bytes = 240;
  const Settings settings = parse_settings(common.settings);
  const std::string folder = folder_for(point, number);
  const std::string& stem = common.record.name;
  GivenSettings own;
  const auto set = [&](const char* name, std::string text) { own[name] = {std::move(text), grid_origin}; };
  set("output_dir", (fs::path(settings.output_dir) / folder).string());
  set("run_name", fmt::format("{}-{}", stem.substr(0, start_of_character(stem, most_stem_bytes)), number));
  if (!settings.logging_dir.empty()) set("logging_dir", (fs::path(settings.logging_dir) / folder).string());
  if (!settings.hub_model_id.empty())
    set("hub_model_id", fmt::format("{}-{}", settings.hub_model_id, number));
  if (fs::path trace = settings.trace; !trace.empty()) {
    trace.replace_filename(fmt::format("{}-{}{}", trace.stem().string(), number, trace.extension().string()));
    set("trace", trace.string());
  }
  return own;
}

void check_axes(const message::Submit& submit) {
  for (const GridAxis& axis : submit.grid) {
    for (const std::string_view name : {"output_dir", "run_name", "logging_dir", "hub_model_id", "trace"}) {
      if (axis.name == name)
        throw InputError("the grid cannot vary {}, since each job of a sweep gets its own; give it once",
                         name);
    }
    if (submit.settings.contains(note_name(NoteKind::pinned, axis.name))) {
      throw InputError("the grid cannot vary {}, which the DeepSpeed file fixes; make it \"auto\" there",
                       axis.name);
    }
  }
}

std::vector<std::string> warnings_about(const std::vector<CheckedJob>& jobs) {
  std::vector<std::string> warnings;
  for (const CheckedJob& job : jobs) {
    GivenSettings given = job.settings;
    // It names the job, so it has an effect here.
    given.erase("run_name");
    const SettingsReport report(resolve_settings(given, 1, job.record.slots));
    for (const std::string& warning : report.warnings) {
      if (std::ranges::count(warnings, abridged(warning)) == 0) warnings.push_back(abridged(warning));
    }
  }
  return warnings;
}

}  // namespace

int64_t jobs_in_grid(const std::vector<GridAxis>& grid) {
  int64_t jobs = 1;
  for (const GridAxis& axis : grid) {
    jobs *= std::ssize(axis.values);
    if (jobs > most_jobs_in_grid) {
      throw Refusal("too_large", "the grid has {} jobs or more, and a sweep may have {}; give fewer values",
                    jobs, most_jobs_in_grid);
    }
  }
  return jobs;
}

void refuse_sweep(const std::vector<GridAxis>& grid, int64_t index, const InputError& error) {
  std::vector<std::string> words;
  for (const auto& [name, value] : point_of(grid, index))
    words.push_back(fmt::format("{} {:.100}", name, value));
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  throw Refusal(refusal != nullptr ? refusal->code() : "invalid_job",
                "no job of the sweep was queued, since the one with {} is refused: {}",
                fmt::join(words, ", "), error.what());
}

CheckedSubmission check_submission(const message::Submit& submit, const JobHost& host) {
  std::vector<CheckedJob> jobs;
  if (submit.grid.empty()) {
    jobs.push_back(check_job(submit, host));
  } else {
    check_axes(submit);
    // The output_dir and the name may be in a job file, so it takes a check to learn them.
    const CheckedJob common = check_point(submit, 0, {}, host);
    for (int64_t index = 0; index < jobs_in_grid(submit.grid); ++index) {
      const GridPoint point = point_of(submit.grid, index);
      jobs.push_back(check_point(submit, index, own_names(common, point, index + 1), host));
      // The store allows a request_id only once.
      if (index > 0) jobs.back().record.request_id.reset();
    }
  }
  std::vector<std::string> warnings = warnings_about(jobs);
  return {std::move(jobs), std::move(warnings)};
}

}  // namespace troupe::service
