// A job that has passed every check, with its model fetched, its data tokenised and its output reserved.
// All that can be refused is refused here, before any rank starts.
#pragma once

#include <optional>

#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"
#include "actors/service/output_folder.hpp"
#include "actors/service/trace_file.hpp"
#include "comm/cuda_entry.hpp"
#include "io/data/row_order.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// The folder of a model, which is downloaded if need be.
std::filesystem::path find_model(const std::string& name_or_path, const std::string& revision,
                                 const Environment& environment, JobObserver& observer,
                                 const std::stop_token& stop = {});

class PreparedJob {
 public:
  // Throws InputError.
  PreparedJob(const JobRequest& request, JobObserver& observer);

  const Settings& settings() const { return settings_; }
  int64_t gpus() const { return std::ssize(gpus_); }
  const Mesh& mesh() const { return mesh_; }
  const Timetable& timetable() const { return *timetable_; }
  const std::filesystem::path& staging() const { return staging_; }
  TraceFile* trace() { return trace_ ? &*trace_ : nullptr; }

  control::Assignment assignment(int64_t rank) const;

  // Once every rank has written its share: checks the staged model and moves it into the output folder.
  void publish();

 private:
  void read_data(int64_t vocabulary_size, JobObserver& observer, const std::stop_token& stop);
  void describe(spdlog::logger& log) const;

  const std::vector<Gpu> gpus_;
  const GivenSettings given_;
  const Settings settings_;
  const Mesh mesh_;
  OutputFolder output_;
  const std::filesystem::path staging_;
  control::Assignment assignment_;
  Parameters parameters_;
  std::optional<RowOrder> rows_;
  std::optional<Timetable> timetable_;
  std::optional<TraceFile> trace_;
};

}  // namespace troupe
