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

  MemoryUse memory;         // Of the fullest rank.
  int64_t host_memory = 0;  // For all the ranks of a host.
  StepEstimate step;

  // All are empty if the job fits.
  std::optional<std::string> objection;
  std::vector<Proposal> proposals;
  std::string advice_on_length;  // As JobInputs gives it.
};

}  // namespace troupe
