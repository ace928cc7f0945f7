// The folder on the shared file system through which the service and one run of a job talk. Each file has one
// writer, and is replaced whole, but for the events.
//
//   the service:    job.json, job.sh, orders.json, submitted
//   the batch job:  turn, status.json, events.jsonl, machines.json, dismissed
//   other machines: ended-TURN-MACHINE
//   either, once:   claim
//
// A turn is one start of the batch job, which Slurm repeats when it requeues the job.
#pragma once

#include <filesystem>

#include "actors/service/protocol.hpp"
#include "actors/service/slurm/slurm_text.hpp"
#include "config/launch.hpp"

namespace troupe::service::slurm {

struct JobFile {
  JobRecord record;
  GivenSettings settings;
  std::optional<std::string> access;  // A TCP client's ClientAccess::stored().
  Shape shape;
};

struct Orders {
  // The outcome of a run that has obeyed the stop.
  RunOutcome outcome() const;

  bool stop = false;
  bool saving = true;
  std::string interruption;  // The reason for a stop that the scheduler has not asked for.
  std::optional<int64_t> finish_step;

  bool operator==(const Orders&) const = default;
};

struct Status {
  int64_t beat = 0;  // Rises with each write.
  Progress progress;
  ResumeState resume_state;
  int64_t event_bytes = 0;            // Whatever lies beyond is no part of the events.
  std::optional<RunOutcome> outcome;  // Unless it is `interrupted`, no later turn runs the job.
};

struct MachinesFile {
  GivenSettings settings;  // As machine 0 has settled them.
  Launch launch;           // Machine 0's.
};

// Every method throws a std::exception if the file system fails, or a file is damaged.
class RunFolder {
 public:
  // Takes the place of a Slurm job's id in the claim.
  static constexpr int64_t nobody = 0;

  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path script() const { return path_ / "job.sh"; }
  std::filesystem::path output() const { return path_ / "slurm.out"; }

  // Makes the folder.
  void write(const JobFile& job) const;
  void write(const Orders& orders) const;
  void write(const Status& status) const;
  void write(const MachinesFile& machines) const;

  std::optional<JobFile> job() const;
  Orders orders() const;
  std::optional<Status> status() const;
  MachinesFile machines() const;

  // The first call on a folder wins, and only that Slurm job may run. Returns the winner.
  int64_t claim(int64_t slurm_job) const;
  std::optional<int64_t> claimant() const;

  // For the files that hold one number.
  void write_number(const std::string& name, int64_t number) const;
  std::optional<int64_t> number(const std::string& name) const;

  // Both return the offset after the events. Reading takes about a megabyte at most.
  int64_t write_events(int64_t offset, const std::vector<JobEvent>& events) const;
  int64_t read_events(int64_t offset, int64_t end, std::vector<JobEvent>& events) const;

  // The end of what the batch job has printed, on one line.
  std::string last_words() const;

 private:
  std::optional<std::string> read(const std::string& name) const;

  std::filesystem::path path_;
};

}  // namespace troupe::service::slurm
