// A job that has passed every check on this machine, with its model fetched and its data tokenised. All that
// can be refused without its ranks is refused here.
#pragma once

#include "actors/service/job_inputs.hpp"
#include "actors/service/job_setup.hpp"

namespace troupe {

class PreparedJob {
 public:
  // The model will be assembled in `staging`. Throws InputError, also if the job cannot fit in memory.
  PreparedJob(const JobSetup& setup, const JobRequest& request, const std::filesystem::path& staging,
              JobObserver& observer);

  const JobSetup& setup() const { return setup_; }
  const Timetable& timetable() const { return timetable_; }

  // Fingerprints of the model and the data.
  machines::Facts facts() const;

  control::Assignment assignment(int64_t rank, const machines::StartRanks& start = {}) const;

  // For machine 0: before the ranks start, and once each has written its share.
  void lay_out_export() const;
  void check_export() const;

  void describe(spdlog::logger& log) const;

 private:
  void check_fit() const;

  const JobSetup& setup_;
  JobInputs inputs_;
  const control::Assignment common_;
  const Timetable timetable_;
};

}  // namespace troupe
