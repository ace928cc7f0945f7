// The checkpoints in a job's output folder: which to resume from, adding one, and which to keep.
#pragma once

#include <set>
#include <stop_token>
#include <utility>

#include "actors/service/job_observer.hpp"
#include "config/settings.hpp"
#include "io/checkpoint/manifest.hpp"

namespace troupe {

struct Checkpoint {
  std::filesystem::path path;  // Absolute, or a name in the output folder.
  Manifest manifest;
};

class CheckpointShelf {
 public:
  enum class Stock { none, only_models, resumable };

  // What `latest` has to choose from in a folder, if nothing there is damaged.
  static Stock stock_in(const std::filesystem::path& output);

  // Whether the job goes on from a checkpoint in its own folder, and so may replace the model there.
  static bool continues_in_place(const Settings& settings);

  // Finds and verifies the checkpoint that the settings ask for. Throws InputError if that fails, or if the
  // folder has checkpoints of another run and may not be overwritten.
  CheckpointShelf(const Settings& settings, std::filesystem::path output, JobObserver& observer,
                  std::stop_token stop);

  // Gives up the checkpoint that was found.
  std::optional<Checkpoint> take_source() { return std::exchange(source_, std::nullopt); }

  // For a restart: this run's newest sound one. Damaged ones are passed over with a warning.
  std::optional<Checkpoint> newest_sound();

  // Throws InputError unless the disk has room for the checkpoints that will be kept at once.
  void check_space(const Timetable& timetable, int64_t bytes_each, bool keeps_best) const;

  // Gives a whole, synced folder its name, and then removes what is no longer to be kept. `best_step` is what
  // that checkpoint records as the best.
  void add(const std::filesystem::path& whole, const SaveId& save, std::optional<int64_t> best_step);

  // Leaves word in the checkpoints of another run that this one is replacing them.
  void mark_foreign() const;

  // Removes the checkpoints of another run, once this one has something to show.
  void remove_foreign();

  // The step of this run's newest checkpoint here that it could resume from.
  std::optional<int64_t> newest_step() const;

  static std::string name_for(int64_t step) { return "checkpoint-" + std::to_string(step); }

 private:
  // Throws InputError, naming the file.
  Checkpoint open(const std::filesystem::path& path) const;

  std::optional<Checkpoint> find_latest(const std::set<int64_t>& steps);
  void sort_out(const std::set<int64_t>& steps);
  [[noreturn]] void refuse_foreign() const;
  void remove(int64_t step) const;
  std::filesystem::path folder_of(int64_t step) const { return output_ / name_for(step); }

  const Settings& settings_;
  const std::filesystem::path output_;
  JobObserver& observer_;
  const std::stop_token stop_;
  std::optional<Checkpoint> source_;
  std::optional<std::filesystem::path> outside_source_;
  std::map<int64_t, bool> own_;  // Whether the run could resume from each.
  std::set<int64_t> foreign_;
};

}  // namespace troupe
