// A job's model and data: fetched, checked and tokenised.
#pragma once

#include <optional>

#include "io/data/batches/row_order.hpp"
#include "io/data/batches/row_places.hpp"
#include "job/setup/job_model.hpp"

namespace troupe {

struct JobInputs : JobModel {
  // Throws InputError.
  JobInputs(const Settings& settings, const JobRequest& request, const InputOptions& options,
            JobObserver& observer);

  // Throws InputError if the rows ask an adapter for a token that it cannot learn.
  void check_targets() const;

  // A sentence on the longest row, if cutting it might help a job to fit and nobody has chosen a max_length.
  std::string advice_on_length(const Settings& settings) const;

  // The length in tokens to assume for rows that have not been read.
  int64_t assumed_length(const Settings& settings) const {
    return settings.max_length.value_or(settings.packing ? settings.pack_length()
                                                         : std::min(context, settings.pack_length()));
  }

  // The tokens that a prompt and its completion may have together.
  int64_t longest_sequence(const Settings& settings) const {
    return needs.positions > 0 ? needs.positions : std::max(settings.max_length.value_or(0), context);
  }

  // `settings` may have another layout than the constructor's. Without data, every row is taken to be full.
  Workload workload_for(const Settings& settings, Cursor origin = {});

  // An upper bound on workload_for(), found without going through the run's order of rows.
  Workload workload_bound_for(const Settings& settings, Cursor origin = {}) const;

  // Where a checkpoint of this step would stand. Fed rows have no epochs.
  Cursor cursor_after(const StepSchedule& schedule, int64_t step) const;

  std::optional<GrowingStore> fed;  // If rows are fed. It is then the first store of `rows`.
  std::optional<RowOrder> rows;
  // `places` and `counts` describe the training rows.
  RowPlaces places;
  RowCounts counts;
  bool held_out_differs_from_format_1 = false;
  bool completes_rows = false;  // A language model predicts.
  bool shares_prompts = false;

 private:
  void read_rows(const Settings& settings, const JobRequest& request, JobObserver& observer,
                 std::vector<TokenStore> stores);
};

}  // namespace troupe
