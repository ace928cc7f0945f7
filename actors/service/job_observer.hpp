// What whoever started a job hears of it. Calls come one at a time, from any thread.
#pragma once

#include <filesystem>
#include <string>

#include "actors/service/rank_status.hpp"
#include "comm/control.hpp"
#include "config/timetable.hpp"

namespace spdlog {
class logger;
}

namespace troupe {

struct JobResult;

// An entry of trainer_state.json's log.
struct LoggedStep {
  control::StepDone last;  // The latest step that the entry covers.
  double loss = 0;         // The mean over the steps since the entry before.
  double tokens_per_second = 0;
};

class JobObserver {
 public:
  virtual ~JobObserver() = default;

  virtual spdlog::logger& log() = 0;

  // Downloading or reading, with the last call at done == total.
  virtual void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) = 0;

  virtual void on_start(const Timetable& timetable, int64_t steps_done) = 0;
  virtual void on_step(const control::StepDone& step) = 0;
  virtual void on_logged(const LoggedStep& entry) = 0;
  virtual void on_evaluation(const control::EvaluationDone& evaluation) = 0;

  // Whether advice about signals and flags would reach somebody who can follow it.
  virtual bool has_console() const { return true; }

  // The job is about to read a folder that no setting names. This may forbid it by throwing InputError.
  virtual void on_reaching(const std::filesystem::path& /*folder*/) {}

  // From here on, every checkpoint in output_dir is this job's or is marked as superseded. No rank has
  // started.
  virtual void on_claimed() {}

  // As ranks start and get ready, and at each beat.
  virtual void on_ranks(const std::vector<RankStatus>& /*ranks*/) {}

  // A fed job has room for these rows.
  virtual void on_rows_wanted(Range /*rows*/) {}

  // The model is whole in `staged`, and is about to move to output_dir.
  virtual void on_publishing(const JobResult& /*result*/, const std::filesystem::path& /*staged*/) {}
};

}  // namespace troupe
