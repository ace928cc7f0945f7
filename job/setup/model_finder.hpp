// Turns the name of a model or an adapter into a folder: as it is, from the hub, or out of a checkpoint.
#pragma once

#include <list>
#include <stop_token>

#include "core/file.hpp"
#include "io/hub/hub.hpp"
#include "job/job_observer.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {

// Planning needs no weights, and can do without data. With no_rows, the caller reads the data itself.
enum class Need { everything, shapes, no_rows };

// Tells the observer of a transfer. Transfers are the slow part of preparing, so this throws JobStopped once
// a stop is requested.
void report_transfer(JobObserver& observer, const std::stop_token& stop, const std::string& what,
                     int64_t done, int64_t total);

// It refers to the last two arguments.
HubRequest hub_request(const std::string& name_or_path, JobObserver& observer, const std::stop_token& stop);

// Writes the model or adapter that a checkpoint's run would have saved at that step. Throws InputError.
void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& target,
                       JobObserver& observer, const std::stop_token& stop = {});

// The names of a model, and perhaps of an adapter for it.
struct ModelNames {
  std::string model;
  std::string adapter;
  std::string revision;  // The model's. Empty for the one that the adapter names, or else main.
};

// Its members throw InputError.
class ModelFinder {
 public:
  // Checkpoints are exported into `scratch`, and stay there as long as this lives.
  ModelFinder(Environment hub, std::filesystem::path scratch, JobObserver& observer,
              std::stop_token stop = {})
      : hub_(std::move(hub)), scratch_(std::move(scratch)), observer_(observer), stop_(std::move(stop)) {}

  // For using a model: an adapter may stand in the model's place, and then names its model itself.
  ModelNames completed(ModelNames names);

  WeightSources find(const ModelNames& names, Need need = Need::everything);

 private:
  std::filesystem::path find_model(const std::string& name, const std::string& revision, Need need);
  std::filesystem::path find_adapter(const std::string& name);
  std::filesystem::path exported(const std::filesystem::path& checkpoint);

  const Environment hub_;
  const std::filesystem::path scratch_;
  JobObserver& observer_;
  const std::stop_token stop_;
  std::list<TemporaryFolder> exports_;
};

}  // namespace troupe
