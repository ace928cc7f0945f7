#include "job/output/final_model.hpp"

#include <spdlog/logger.h>

#include <algorithm>

#include "core/error.hpp"
#include "job/output/job_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* log_name = "trainer_state.json";
constexpr const char* fingerprint_name = ".trained-in-place";
constexpr int64_t most_reserved_for_log = 64 << 20;

}  // namespace

FinalModel::FinalModel(const PreparedJob& job, fs::path folder, spdlog::logger& log)
    : job_(job), folder_(std::move(folder)), log_(log) {
  try {
    lay_out();
  } catch (const std::runtime_error& error) {
    throw InputError("output_dir cannot take the model: {}", error.what());
  }
}

void FinalModel::lay_out() {
  fs::create_directories(folder_);
  job_.outline().lay_out(folder_);
  File(folder_ / log_name, File::Mode::replace)
      .reserve(std::min(History::expected_bytes(job_.schedule()), most_reserved_for_log));
  files_.clear();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (is_model_file(entry.path().filename())) files_.push_back(entry);
  }
}

bool FinalModel::has_lost_files() const { return !std::ranges::all_of(files_, is_present); }

void FinalModel::restore_if_vanished() {
  if (!has_lost_files()) return;
  log_.warn("files vanished from {}, and are made again", folder_.string());
  try {
    lay_out();
  } catch (const std::runtime_error& error) {
    throw RunError("{}", error.what());
  }
}

std::string FinalModel::fingerprint_in(const fs::path& output) {
  return is_file(output / fingerprint_name) ? read_input_file(output / fingerprint_name) : "";
}

void FinalModel::complete(const History& history, const JobResult& result) const {
  const Settings& settings = job_.setup().settings;
  std::error_code absent;
  const bool is_in_place = fs::equivalent(settings.model_name_or_path, settings.output_dir, absent) ||
                           fs::equivalent(settings.adapter_name_or_path, settings.output_dir, absent);
  try {
    fs::remove(folder_ / log_name);
    if (is_in_place) write_file(folder_ / fingerprint_name, fingerprint_of(TensorFiles(folder_)));
    history.write(folder_);
  } catch (const std::runtime_error& error) {
    fs::remove(folder_ / log_name, absent);
    log_.warn("{}. The model is saved without its log", error.what());
  }
  try {
    write_job_files(job_.setup(), result, job_.outline().base_quantisation, folder_, folder_.parent_path());
  } catch (const std::runtime_error& error) {
    for (const char* name : {job_file_name, "README.md"}) fs::remove(folder_ / name, absent);
    log_.warn("{}. The model is saved without {} and its card", error.what(), job_file_name);
  }
}

}  // namespace troupe
