// All that one rank will do in a job, and the memory that it will take. It needs no device and no weights.
#pragma once

#include "config/settings.hpp"
#include "core/memory_use.hpp"
#include "kernels/gpu_options.hpp"
#include "model/plan/program.hpp"

namespace troupe {

struct RankPlan {
  // Throws InputError if the model cannot be split over the mesh.
  RankPlan(const Model& model, const Settings& settings, const Workload& workload, int64_t rank);

  const std::vector<Unit>& units() const { return training.tape.parameters.units; }
  std::span<const Unit> trained_units() const { return training.tape.parameters.trained_units(); }

  std::vector<const Program*> programs() const;

  // The programs share these.
  BatchLayout batch_layout(const Program& program) const;  // Only the columns' values are the program's own.
  int64_t arena_bytes() const;
  std::vector<int64_t> weight_buffers() const;

  int64_t adapter_pool_bytes() const;

  int64_t seed;
  BatchShape largest_batch;
  TenantRoom tenants;
  Sharding sharding;
  Program training;
  Program evaluation;
  std::optional<Program> counting;  // If training has a load-balancing loss.
  std::optional<Program> sampling;
};

RecordingOptions recording_options_of(Purpose purpose, const Settings& settings, const Workload& workload,
                                      int64_t rank);
Sharding sharding_of(const Settings& settings, int64_t rank);
UpdateRule update_rule_of(const Settings& settings);
GpuChoices gpu_choices_of(const Settings& settings);

// What keys stochastic rounding: in updates, which add their own count, and in the sums of a step's
// gradients.
int32_t rounding_key(int64_t seed);
int32_t rounding_key(int64_t seed, int64_t step, int64_t micro_batch);

// What a rank has whatever its batches are: all but buffers and activations.
MemoryUse resident_memory(const std::vector<Unit>& units, const Sharding& sharding);

// `capability` is the GPU's, such as 90, or 0 for the CPU.
MemoryUse planned_memory(const RankPlan& plan, const Settings& settings, int capability = 0);

// The most of each kind that any rank has. The first of every group has the largest share, except that a
// later sequence rank may attend with more key/value heads.
MemoryUse largest_memory(const Model& model, const Settings& settings, const Workload& workload,
                         int capability = 0);

}  // namespace troupe
