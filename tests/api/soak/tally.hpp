// The kinds of faults, and the counts of those that have hit a running job.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "tests/api/soak/soak_job.hpp"

namespace troupe::test {

enum class Fault {
  // The job must carry on through these by itself.
  kill_rank,
  freeze_rank,
  fail_rank_writes,
  kill_rank_twice,
  kill_machine,
  terminate_machine,
  freeze_machine,
  return_machine,
  resize_service,
  kill_service,
  terminate_service,
  // It may have to be started again after these.
  remove_temporaries,
  remove_inputs,
  change_inputs,
  fill_disk,
  fail_supervisor_writes,
  // These end it.
  kill_supervisor,
  terminate,
  hang_up,
  // These are set up at its start.
  block_log,
  kill_at_rename
};

// Names the fault in the plural.
const char* name_of(Fault fault);

// For all threads.
class Tally {
 public:
  enum class Section { faults, circumstances, runs };

  explicit Tally(int64_t wanted) : unclaimed_(wanted) {}

  // Takes up to `most` of the faults that are still wanted, for one run, which gives back what it cannot use.
  int64_t claim(int64_t most);
  void give_back(int64_t faults);

  void count(Section section, const std::string& row, JobKind kind);

  // As Markdown, with a column for each kind of job.
  std::string table() const;

 private:
  using Row = std::array<int64_t, job_kind_names.size()>;

  mutable std::mutex mutex_;
  int64_t unclaimed_;
  std::map<Section, std::map<std::string, Row>> sections_;
};

}  // namespace troupe::test
