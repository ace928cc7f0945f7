// Measures a deep model on a few of its layers.
//
// Where a run of layers repeats, a pass's time, traffic and memory grow by the same amount with each run. So
// two short models stand for the whole, and a search over hundreds of meshes takes a tenth of the time.
#pragma once

#include "job/setup/job_model.hpp"
#include "job/setup/step_estimate.hpp"

namespace troupe {

class LayerSample {
 public:
  // `whole` goes with `settings`. If it is shallow, or its layers do not repeat, it stands for itself.
  LayerSample(const JobModel& job, const Model& whole, const Settings& settings, BatchShape capacity,
              const AssumedRates& rates);

  // Throws InputError, as record() does.
  std::vector<Tape> record(const RecordingOptions& options) const;

  // What `measure` would say of the whole model's tape. A peak, such as the arena's, may come out too low.
  template <class Measure>
  auto of_whole(const std::vector<Tape>& tapes, Measure measure) const {
    auto value = measure(tapes.front());
    if (tapes.size() > 1) extend(value, measure(tapes.back()));
    return value;
  }

 private:
  void extend(int64_t& value, int64_t deeper) const { value += runs_ * (deeper - value); }
  void extend(double& value, double deeper) const { value += static_cast<double>(runs_) * (deeper - value); }
  void extend(Traffic& traffic, const Traffic& deeper) const;
  void extend(PassCost& cost, const PassCost& deeper) const;
  void extend(StateCost& cost, const StateCost& deeper) const;
  void extend(MemoryUse& use, const MemoryUse& deeper) const;

  std::vector<Model> models_;  // The whole; or a short one, and one with another run of layers.
  int64_t runs_ = 0;           // Of layers that the whole has beyond the short one's.
};

}  // namespace troupe
