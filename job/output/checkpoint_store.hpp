// The checkpoints in a job's output folder: which to resume from, adding one, and which to keep. Only this
// run's checkpoints are removed, by save_total_limit. Another run's are set aside, or the job is refused.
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

  // Whether the settings resume from a checkpoint in output_dir, so that the job may replace the model there.
  static bool continues_in_place(const Settings& settings);

  // The manifest of the checkpoint that the settings ask for, if it is readable. No piece is checked.
  static std::optional<Manifest> peek(const Settings& settings);

  // Finds and verifies the checkpoint that the settings ask for. Throws InputError if that fails, or if the
  // folder has checkpoints that are plainly another run's and may not be set aside.
  CheckpointStore(const Settings& settings, const JobRequest& request, const OutputFolder& output,
                  JobObserver& observer);

  // Hands over the checkpoint to resume from. If the settings ask for none, that is the newest one of the
  // same job, which `run` describes. May throw as the constructor does. Call it before the methods below.
  std::optional<Checkpoint> take_source(const Manifest& run);

  const std::vector<std::string>& lineage() const { return lineage_; }

  // For a restart: this run's newest undamaged checkpoint. Damaged ones are skipped with a warning. The
  // pieces of `verified_step` have just been compared with their checksums, and are not read again.
  std::optional<Checkpoint> newest_sound(std::optional<int64_t> verified_step = {});

  // Throws InputError unless the disk has room for the checkpoints that will be kept at once.
  void check_space(const StepSchedule& schedule, int64_t bytes_each, bool keeps_best) const;

  // Sets other runs' checkpoints aside. Call it only once the job has passed its checks.
  void set_foreign_aside();

  // Renames a complete, synced folder to checkpoint-N, then removes the checkpoints that are no longer to be
  // kept. `best_step` is the step that the new checkpoint records as the best. Returns false, and adds
  // nothing, if one of `files` has vanished from the folder.
  bool add(const std::filesystem::path& whole, const std::set<std::filesystem::path>& files,
           const SaveId& save, std::optional<int64_t> best_step);

  // Removes the oldest checkpoints before `step`, down to save_total_limit.
  void trim(int64_t step, std::optional<int64_t> best_step);

  // The step of this run's newest checkpoint here that it could resume from.
  std::optional<int64_t> newest_step() const;

  // The newest checkpoint whose log the current attempt continues. Empty if there is none here: the next
  // checkpoint gets hard links to its files, which must not tie this folder to somebody else's.
  const std::filesystem::path& folder_with_log() const { return folder_with_log_; }
  void set_folder_with_log(const std::filesystem::path& folder) {
    folder_with_log_ = folder.parent_path() == output_.path() ? folder : "";
  }

  static std::string name_for(int64_t step) { return "checkpoint-" + std::to_string(step); }

 private:
  // Throws InputError, naming the file.
  Checkpoint open(const std::filesystem::path& path, bool is_verified = false) const;

  void find_asked_for();
  std::optional<Checkpoint> find_latest(const std::set<int64_t>& steps,
                                        std::optional<int64_t> verified_step = {});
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
  std::optional<Manifest> repeated_;  // The newest checkpoint's, while it may yet prove to be this job's.
  std::string difference_;            // Why that checkpoint is another job's.
  std::optional<std::filesystem::path> outside_source_;
  std::vector<std::string> lineage_;
  std::map<int64_t, bool> own_;  // This run's checkpoints by step, and whether each is resumable.
  std::set<int64_t> foreign_;
  std::filesystem::path folder_with_log_;
};

}  // namespace troupe
