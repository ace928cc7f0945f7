// The service's database, as its one writer sees it. Every method throws RunError, and then has changed
// nothing.
#pragma once

#include "actors/service/database.hpp"
#include "actors/service/job_record.hpp"
#include "config/settings.hpp"

namespace troupe::service {

class JobStore {
 public:
  static constexpr int64_t schema_version = 1;

  struct Limits {
    int64_t finished_jobs = 100'000;
    int64_t events_of_a_kind = 10'000;  // For each job.
  };

  // What a power cut may lose. The end of the process loses neither.
  enum class Sync { nothing, the_latest };

  struct Submission {
    int64_t job_id = 0;
    std::string digest;
  };

  // Makes the file if it is not there. Throws InputError if it is a newer troupe's, or not troupe's.
  JobStore(const std::filesystem::path& path, const Limits& limits);

  std::vector<JobRecord> unfinished();
  std::optional<JobRecord> find(int64_t id) { return find_in(database_, id); }
  GivenSettings settings_of(int64_t id) { return settings_in(database_, id); }
  std::optional<Submission> find_submission(const std::optional<std::string>& owner,
                                            const std::string& request_id);

  // Returns the job with its id.
  JobRecord add(JobRecord job, const GivenSettings& settings, const std::string& digest);

  // A job is saved only once with a final state. The oldest such jobs are then forgotten.
  void save(const JobRecord& job, const std::vector<JobEvent>& events, Sync may_lose = Sync::nothing);

  // Clients may have seen events that a power cut took back, and so must never meet their numbers again.
  void skip_sequence_numbers();

  // For readers too.
  static std::optional<JobRecord> find_in(Database& database, int64_t id);
  static GivenSettings settings_in(Database& database, int64_t id);

 private:
  void write(Sync may_lose, const std::function<void()>& body);
  void update(const JobRecord& job);
  void append(int64_t id, const JobEvent& event);
  void trim(int64_t id, const std::string& kind);

  Database database_;
  const Limits limits_;
  int64_t finished_jobs_ = 0;
  std::map<int64_t, int64_t> events_until_trim_;  // By running job.
};

}  // namespace troupe::service
