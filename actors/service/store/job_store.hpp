// The service's database, as its one writer sees it. Every method throws RunError, and then has changed
// nothing.
#pragma once

#include "actors/service/store/database.hpp"
#include "actors/service/store/job_record.hpp"
#include "config/settings.hpp"

namespace troupe::service {

class JobStore {
 public:
  static constexpr int64_t schema_version = 1;

  struct Limits {
    int64_t finished_jobs = 100'000;
    int64_t events_of_a_kind = 10'000;  // For each job.
  };

  // Which writes a power cut may lose. If only the process dies, no write is lost.
  enum class Sync { nothing, the_latest };

  struct Submission {
    int64_t job_id = 0;
    std::string digest;
  };

  // Creates the file if need be. Throws InputError if a newer troupe or another program made it.
  JobStore(const std::filesystem::path& path, const Limits& limits);

  std::vector<JobRecord> unfinished();
  std::optional<JobRecord> find(int64_t id) { return find_in(database_, id); }
  GivenSettings settings_of(int64_t id) { return settings_in(database_, id); }
  std::optional<Submission> find_submission(const std::optional<std::string>& owner,
                                            const std::string& request_id);

  // Returns the job with its id.
  JobRecord add(JobRecord job, const GivenSettings& settings, const std::string& digest,
                const std::string& reason = "submitted");

  // Adds all or none. Their ids are consecutive, and the first becomes the `sweep` of each.
  std::vector<JobRecord> add_sweep(const std::vector<CheckedJob>& jobs, const std::string& digest);

  // A job is saved with a final state only once. The oldest finished jobs beyond the limit are then removed.
  void save(const JobRecord& job, const std::vector<JobEvent>& events, Sync may_lose = Sync::nothing);

  // A power cut may lose events that clients have seen, so their sequence numbers must never be reused.
  void skip_sequence_numbers();

  // Static, so that query handlers can use them on their own connections.
  static std::optional<JobRecord> find_in(Database& database, int64_t id);
  static GivenSettings settings_in(Database& database, int64_t id);

 private:
  void write(Sync may_lose, const std::function<void()>& body);
  void insert(JobRecord& job, const GivenSettings& settings, const std::string& digest);
  void update(const JobRecord& job);
  void append(int64_t id, const JobEvent& event);
  void trim(int64_t id, const std::string& kind);

  Database database_;
  const Limits limits_;
  int64_t finished_jobs_ = 0;
  std::map<int64_t, int64_t> events_until_trim_;  // By running job.
};

}  // namespace troupe::service
