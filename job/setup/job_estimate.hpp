// What a job would take, worked out with no device and no weights.
#pragma once

#include "job/setup/layout_search.hpp"

namespace troupe {

struct JobEstimate {
  // Throws InputError for all that training would refuse, except the weights and a lack of memory.
  JobEstimate(const JobRequest& request, JobObserver& observer);

  Settings settings;
  GivenSettings resolved;            // Where they came from, with the notes.
  std::vector<std::string> summary;  // Lines for a person.
  int64_t parameters = 0;
  int64_t global_batch = 0;
  std::optional<int64_t> steps;

  // Of the fullest rank, and of rank 0, if every micro-batch is as large as the largest.
  MemoryUse memory;
  std::map<GroupKind, int64_t> bytes_per_step;

  std::optional<std::string> objection;            // Why it does not fit.
  std::optional<std::vector<Proposal>> proposals;  // If it does not, or if device_memory is given.
  std::string advice_on_length;                    // As JobInputs gives it, if it does not.
};

}  // namespace troupe
