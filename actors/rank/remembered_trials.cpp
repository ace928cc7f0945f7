#include "actors/rank/remembered_trials.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A job adds some kibibytes for each new shape. Past this, the file starts again.
constexpr uintmax_t largest_file = 4 << 20;

constexpr const char* watched_as = "self-check";

std::string key_of(const Trial& trial) { return trial.engine + ": " + trial.subject; }

}  // namespace

RememberedTrials::RememberedTrials(std::string mode, std::vector<Trial> fatal_trials, KernelWatch& watch,
                                   Report report)
    : mode_(std::move(mode)),
      fatal_trials_(std::move(fatal_trials)),
      watch_(watch),
      report_(std::move(report)) {}

// Each line is [key, defect] in JSON, and a later one wins. Ranks may append at the same time.
void RememberedTrials::recall(const std::string& identity, const fs::path& module,
                              const Environment& environment) {
  const std::optional<std::string> cache = environment.get("XDG_CACHE_HOME");
  const std::optional<std::string> home = environment.get("HOME");
  if (mode_ == "never" || (!cache && !home)) return;
  const File code(module, File::Mode::read);
  std::string bytes(code.size(), '\0');
  code.read(0, bytes.data(), std::ssize(bytes));
  const fs::path folder = (cache ? fs::path(*cache) : fs::path(*home) / ".cache") / "troupe" / "self-check";
  file_ = folder / (checksum_text(checksum_of_text(identity, checksum_of_text(bytes))) + ".jsonl");
  std::error_code unwritable;
  fs::create_directories(folder, unwritable);
  if (fs::file_size(file_, unwritable) > largest_file) fs::remove(file_, unwritable);

  std::ifstream lines(file_);
  for (std::string line; mode_ == "auto" && std::getline(lines, line);) {
    const Json verdict = parse_json_or_null(line);
    if (verdict.is_array() && verdict.size() == 2 && verdict[0].is_string() && verdict[1].is_string())
      verdicts_[verdict[0]] = verdict[1];
  }
}

Defect RememberedTrials::find_defect(const Trial& trial, const Run& run) {
  const std::lock_guard lock(mutex_);
  const auto rules_out = [&](const Trial& fatal) { return fatal == trial || fatal == Trial{trial.engine}; };
  if (std::ranges::any_of(fatal_trials_, rules_out)) return "it ended an earlier attempt";
  const auto known = verdicts_.find(key_of(trial));
  if (known != verdicts_.end() && !known->second.empty())
    return known->second + " in an earlier job, and gpu_self_check always tries it again";

  const bool compare = mode_ != "never" && known == verdicts_.end();
  Defect defect = run_watched(trial, run, compare);
  if (compare) remember(trial, defect);
  return defect;
}

// After a fault the device runs nothing more, and the supervisor must still see the trial as running.
Defect RememberedTrials::run_watched(const Trial& trial, const Run& run, bool compare) {
  const auto end = [&] {
    watch_.note_ended(watched_as);
    report_({});
  };
  if (trial.has_fallback) report_({trial});
  watch_.note_running(watched_as, 0, trial.engine, KernelWatch::Knowledge::until_ended);
  try {
    Defect defect = run(compare);
    end();
    return defect;
  } catch (const OutOfMemory&) {
    end();
    throw;
  } catch (const RunError& fault) {
    if (trial.has_fallback) remember(trial, fmt::format("it made the GPU fail ({})", fault.what()));
    throw;
  } catch (...) {
    end();
    throw;
  }
}

void RememberedTrials::remember(const Trial& trial, const Defect& defect) {
  const Json verdict = Json::array({key_of(trial), defect.value_or("")});
  std::ofstream(file_, std::ios::app) << verdict.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace troupe
