// The callbacks by which a job reports to whoever started it. Calls come one at a time, from any thread.
#pragma once

#include <filesystem>
#include <string>

#include "comm/control/rank_protocol.hpp"
#include "config/step_schedule.hpp"
#include "job/rank_status.hpp"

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
  // Means like the loss, of a mixture of experts.
  std::optional<double> aux_loss;
  std::map<int64_t, double> expert_load;
  NamedMetrics metrics;  // Each is a mean over the steps that have it.
};

class JobObserver {
 public:
  virtual ~JobObserver() = default;

  virtual spdlog::logger& log() = 0;

  // Progress of a download or a read. The last call has bytes_done == bytes_total.
  virtual void on_transfer(const std::string& /*what*/, int64_t /*bytes_done*/, int64_t /*bytes_total*/) {}

  virtual void on_start(const StepSchedule& /*schedule*/, int64_t /*steps_done*/) {}
  virtual void on_step(const control::StepDone& /*step*/) {}
  virtual void on_logged(const LoggedStep& /*entry*/) {}
  virtual void on_evaluation(const control::EvaluationDone& /*evaluation*/) {}

  // Whether advice about signals and flags would reach somebody who can follow it.
  virtual bool has_console() const { return true; }

  // The job is about to read a folder that no setting names. Throw InputError to forbid that.
  virtual void on_reaching(const std::filesystem::path& /*folder*/) {}

  // From here on, every checkpoint in output_dir belongs to this lineage. No rank has started.
  virtual void on_claimed(const std::vector<std::string>& /*lineage*/) {}

  // An attempt goes on from a checkpoint of this step, whose log has these entries, as JSON.
  virtual void on_resuming(const std::vector<std::string>& /*entries*/, int64_t /*step*/) {}

  // As ranks start and get ready, and at each beat.
  virtual void on_ranks(const std::vector<RankStatus>& /*ranks*/) {}

  // The job uses nothing any more but what the message::Resize of this number gave it.
  virtual void on_resized(int64_t /*number*/) {}

  // The job no longer uses this GPU, as Gpu::id names it.
  virtual void on_gpu_left_out(const std::string& /*id*/, const std::string& /*reason*/) {}

  // A fed job has room for these rows.
  virtual void on_rows_wanted(Range /*rows*/) {}

  // The model is whole in `staged`, and is about to move to output_dir.
  virtual void on_publishing(const JobResult& /*result*/, const std::filesystem::path& /*staged*/) {}
};

}  // namespace troupe
