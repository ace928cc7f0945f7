// A job's model and data: fetched, checked and tokenised.
#pragma once

#include <optional>

#include "actors/service/job_model.hpp"
#include "io/data/row_order.hpp"
#include "io/data/row_places.hpp"

namespace troupe {

struct JobInputs : JobModel {
  // The tokenised data goes into unnamed files in `scratch`. Throws InputError.
  JobInputs(const Settings& settings, const JobRequest& request, const std::filesystem::path& scratch,
            JobObserver& observer, Need need = Need::everything);

  // The settings may have another layout than those above. Without data, every row is taken to be full.
  Workload workload_for(const Settings& settings, Cursor origin = {});

  // The same, or somewhat more, without going through the run's order of rows.
  Workload workload_bound_for(const Settings& settings, Cursor origin = {}) const;

  // Where a checkpoint of this step would stand. Fed rows have no epochs.
  Cursor cursor_after(const Timetable& timetable, int64_t step) const;

  std::optional<GrowingStore> fed;  // If rows are fed. It is then the first store of `rows`.
  std::optional<RowOrder> rows;
  RowPlaces places;  // Of dataset_name's.
};

}  // namespace troupe
