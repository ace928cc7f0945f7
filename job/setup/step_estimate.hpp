// A training step's traffic, which is counted from the plan, and its time, which is modelled.
#pragma once

#include "job/setup/assumed_rates.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/plan/traffic.hpp"

namespace troupe {

// The part of a step that ZeRO and offload have no bearing on: one pass over the largest micro-batch.
struct PassCost {
  PassCost(const Tape& tape, const Mesh& mesh, const AssumedRates& rates);

  Traffic traffic;
  int64_t copied;       // The bytes of offloaded activations, both ways. They move beside compute.
  bool needs_counting;  // Each further micro-batch of a step has a counting pass. Its traffic is left out.
  double kernel_seconds = 0;
  double arithmetic_seconds = 0;  // The same if memory and launches took no time.
};

// The part that the micro-batch has no bearing on: moving weights and gradients, and the update.
struct StateCost {
  StateCost(const Tape& tape, const Sharding& sharding, const Mesh& mesh, const AssumedRates& rates);

  Traffic earlier;  // In each micro-batch but the last.
  Traffic last;
  double update_seconds = 0;
};

// Of rank 0, if its rows are all as long as those of the largest micro-batch.
struct StepEstimate {
  static StepEstimate of(const PassCost& pass, const StateCost& state, const Settings& settings,
                         const Workload& workload, const AssumedRates& rates);
  static StepEstimate of(const RankPlan& plan, const Settings& settings, const Workload& workload,
                         const AssumedRates& rates);

  // "about 4.7 s"
  std::string time_text() const;

  AssumedRates rates;
  Traffic traffic;
  double seconds = 0;
};

}  // namespace troupe
