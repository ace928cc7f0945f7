// A job's model and data: fetched, checked and tokenised.
#pragma once

#include <optional>

#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"
#include "io/data/dataset.hpp"
#include "io/data/row_order.hpp"
#include "io/data/row_places.hpp"
#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

// Planning needs no weights, and can do without data. With no_rows, the caller reads the data itself.
enum class Need { everything, shapes, no_rows };

// The folder of a model, which is downloaded if need be.
std::filesystem::path find_model(const std::string& name_or_path, const std::string& revision,
                                 const Environment& environment, JobObserver& observer,
                                 const std::stop_token& stop = {}, Need need = Need::everything);

struct JobInputs {
  // The tokenised data goes into unnamed files in `scratch`. Throws InputError.
  JobInputs(const Settings& settings, const JobRequest& request, const std::filesystem::path& scratch,
            JobObserver& observer, Need need = Need::everything);

  // How this model reads the data at `path`, but for a scratch folder. It refers to the last two arguments.
  DatasetRequest data_request(const Settings& settings, const std::string& path, const JobRequest& request,
                              JobObserver& observer) const;

  // The settings may have another layout than those above. Without data, every row is taken to be full.
  Workload workload_for(const Settings& settings, Cursor origin = {});

  // The same, or somewhat more, without going through the run's order of rows.
  Workload workload_bound_for(const Settings& settings) const;

  const std::filesystem::path folder;
  const ModelConfig config;
  const Model model;
  const Parameters parameters;  // Of the whole model.
  std::optional<RowOrder> rows;
  RowPlaces places;  // Of dataset_name's.
};

}  // namespace troupe
