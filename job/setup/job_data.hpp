// Where a job's datasets are: their files are found on this machine, or downloaded from the hub.
#pragma once

#include "io/data/dataset.hpp"
#include "job/job_request.hpp"
#include "job/setup/model_finder.hpp"

namespace troupe {

class JobData {
 public:
  // Throws InputError.
  JobData(const Settings& settings, const JobRequest& request, JobObserver& observer, Need need,
          bool continues_format_1);

  // Empty if the job has no such rows in files of their own.
  const std::vector<DataSource>& sources(Split split) const {
    return split == Split::training ? training_ : held_out_;
  }

 private:
  std::vector<DataSource> training_;
  std::vector<DataSource> held_out_;
};

// Whether a name in dataset_name, taken alone, could be a dataset's on the hub.
bool could_be_on_hub(const std::string& name);

// "120 of 240 rows in chats.jsonl, as conversations: 5310 tokens" for each set of a mixture. None for one
// whole set.
std::vector<std::string> lines_on_sources(const RowCounts& counts);

}  // namespace troupe
