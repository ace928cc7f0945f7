// The checkpoints in a job's output folder: which to resume from, adding one, and which to keep. It removes
// only the run's own, by save_total_limit. Any other is set aside, or refuses the job.
#pragma once

#include <set>
#include <utility>

#include "io/checkpoint/manifest.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"
#include "job/output/output_folder.hpp"

namespace troupe {

struct Checkpoint {
  std::filesystem::path path;  // Absolute, or a name in the output folder.
  Manifest manifest;
};

class CheckpointStore {
 public:
  enum class Stock { none, only_models, resumable };

  // What `latest` has to choose from in a folder, if nothing there is damaged.
  static Stock stock_in(const std::filesystem::path& output);

  // Whether the settings ask for a checkpoint in the job's own folder, so that it may replace the model
  // there.
  static bool continues_in_place(const Settings& settings);

  // The manifest of the checkpoint that the settings ask for, if it can be read. The pieces are not looked
  // at.
  static std::optional<Manifest> peek(const Settings& settings);

  // Finds and verifies the checkpoint that the settings ask for. Throws InputError if that fails, or if the
  // folder has checkpoints that are plainly another run's and may not be set aside.
  CheckpointStore(const Settings& settings, const JobRequest& request, const OutputFolder& output,
                  JobObserver& observer);

  // Gives up the checkpoint that was found. If the settings ask for none, it is the newest of this very job,
  // which `run` describes. This may refuse as above, and comes before the members below.
  std::optional<Checkpoint> take_source(const Manifest& run);

  const std::vector<std::string>& lineage() const { return lineage_; }

  // For a restart: this run's newest sound one. Damaged ones are passed over with a warning.
  std::optional<Checkpoint> newest_sound();

  // Throws InputError unless the disk has room for the checkpoints that will be kept at once.
  void check_space(const StepSchedule& schedule, int64_t bytes_each, bool keeps_best) const;

  // Once the job has passed its checks.
  void set_foreign_aside();

  // Gives a whole, synced folder its name, and then removes what is no longer to be kept. `best_step` is what
  // that checkpoint records as the best.
  void add(const std::filesystem::path& whole, const SaveId& save, std::optional<int64_t> best_step);

  // Removes the oldest, down to save_total_limit, among those before this step.
  void trim(int64_t step, std::optional<int64_t> best_step);

  // The step of this run's newest checkpoint here that it could resume from.
  std::optional<int64_t> newest_step() const;

  // The newest checkpoint whose log the current attempt continues. Empty if there is none.
  const std::filesystem::path& folder_with_log() const { return folder_with_log_; }
  void set_folder_with_log(std::filesystem::path folder) { folder_with_log_ = std::move(folder); }

  static std::string name_for(int64_t step) { return "checkpoint-" + std::to_string(step); }

 private:
  // Throws InputError, naming the file.
  Checkpoint open(const std::filesystem::path& path) const;

  void find_asked_for();
  std::optional<Checkpoint> find_latest(const std::set<int64_t>& steps);
  std::set<int64_t> current_steps() const;
  std::optional<Manifest> repeated_run() const;
  void refuse_other_runs() const;
  void sort_out();
  [[noreturn]] void refuse_foreign() const;
  void set_aside(const std::set<int64_t>& steps);
  void remove(int64_t step) const;
  std::filesystem::path folder_of(int64_t step) const { return output_.path() / name_for(step); }

  const Settings& settings_;
  const JobRequest& request_;
  const OutputFolder& output_;
  JobObserver& observer_;
  std::optional<Checkpoint> source_;
  std::optional<Manifest> repeated_;  // The newest, while it may yet turn out to be of this same job.
  std::string difference_;            // Why it is not.
  std::optional<std::filesystem::path> outside_source_;
  std::vector<std::string> lineage_;
  std::map<int64_t, bool> own_;  // Whether the run could resume from each.
  std::set<int64_t> foreign_;
  std::filesystem::path folder_with_log_;
};

}  // namespace troupe
