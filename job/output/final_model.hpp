// The files of a job's final model while they are staged: reserved before step 1, made again if they vanish,
// and completed with the log.
#pragma once

#include "job/output/history.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

class FinalModel {
 public:
  // Throws InputError if the disk has no room.
  FinalModel(const PreparedJob& job, std::filesystem::path folder, spdlog::logger& log);

  bool has_lost_files() const;

  // Call it before the ranks write the weights.
  void restore_if_vanished();

  // Adds the log, job.yaml, the model card and, if the model replaces the one that the job started from, the
  // new model's fingerprint. A failure to write any of them only warns.
  void complete(const History& history, const JobResult& result) const;

  // The fingerprint that complete() wrote, or an empty string.
  static std::string fingerprint_in(const std::filesystem::path& output);

 private:
  void lay_out();

  const PreparedJob& job_;
  const std::filesystem::path folder_;
  spdlog::logger& log_;
  std::vector<std::filesystem::path> files_;
};

}  // namespace troupe
