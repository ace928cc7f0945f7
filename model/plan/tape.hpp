// A recorded model: its activations and parameters, and the tasks of one micro-batch in order.
#pragma once

#include "model/plan/parameters.hpp"
#include "model/plan/row_needs.hpp"
#include "model/plan/task.hpp"

namespace troupe {

// A row count that follows the batch. It must not shrink as the batch grows.
using Extent = std::function<int64_t(const BatchShape&)>;

// A sequence rank has only the targets among its own tokens.
inline BatchShape capacity_of_rank(BatchShape capacity, int64_t sequence_ranks) {
  capacity.targets = std::min(capacity.targets, Partition{capacity.tokens, sequence_ranks}.largest());
  return capacity;
}

struct Activation {
  Extent rows;
  int64_t cols = 0;
  DType dtype = DType::f32;

  // Keeps its contents from pass to pass.
  bool lasting = false;
  std::vector<float> initial;  // For a constant.

  // Lies in the arena, and keeps its contents until another program runs.
  bool spans_passes = false;

  // If set, backward reruns this task instead of keeping the activation. The task writes nothing else.
  std::optional<Task> recipe;

  // Even gradient checkpointing keeps it: it is a block's input, or a gradient.
  bool kept = false;

  // It holds an offloaded activation, and only transfers touch it.
  bool on_host = false;

  // In the arena or in host memory, once placed.
  int64_t offset = 0;

  int64_t bytes(const BatchShape& shape) const { return rows(shape) * cols * size_of(dtype); }
};

// The routers of a mixture of experts, which all have one shape.
struct Routers {
  std::vector<int64_t> layers;  // The block of each.
  int64_t experts = 0;
  int64_t choices = 0;
  double balance_weight = 0;    // Of the load-balancing loss; zero for none.
  std::optional<Value> counts;  // In backward: how often each expert is chosen in the whole step.

  // The rows of the routers' tallies, with a column for each expert: the probabilities of all routers
  // together, and then each router's counts of choices.
  int64_t tally_rows() const { return layers.empty() ? 0 : 1 + std::ssize(layers); }
};

// Each given document has a row of results, which every rank's driver gets. The first is its part of the
// loss, and the others are the objective's to choose.
constexpr int64_t result_width = 5;

inline double loss_in(std::span<const double> results) {
  double loss = 0;
  for (size_t first = 0; first < results.size(); first += result_width) loss += results[first];
  return loss;
}

struct Tape {
  Parameters parameters;
  std::vector<Activation> activations;
  std::vector<Task> tasks;
  size_t forward_tasks = 0;
  std::vector<int> block_inputs;  // Activations, in forward order.
  // The units whose output is probed, in forward order. A probe is a number that is finite if the output is.
  std::vector<int> probes;
  RowNeeds needs;
  Routers routers;
  // If not zero, a step with a longer row than this has other rotary frequencies.
  int64_t rope_switch = 0;
  std::vector<TargetColumn> columns;  // The columns that each batch must have.
  BatchShape capacity;
  std::optional<Value> logits;  // A classifier's scores in prediction, or tenants' log-probabilities.
  int64_t result_rows = 0;
  bool holds_weights = false;  // Each gathered unit has a buffer of its own.
  std::vector<TenantSite> tenant_sites;
  int64_t max_tenant_rank = 0;
  DType dtype = DType::f32;  // Of the weights that are not packed.

  // What passes add up beside the loss: the probes, a classifier's predictions, the routers' choices, and
  // given documents' results.
  Range prediction_tallies() const {
    return Range{0, needs.prediction_tallies()}.shifted(std::ssize(probes));
  }
  Range router_tallies() const {
    return Range{0, routers.tally_rows() * routers.experts}.shifted(prediction_tallies().end);
  }
  View router_tallies_in(View tallies) const {
    return tallies.present()
               ? tallies.elements(router_tallies()).reshaped(routers.tally_rows(), routers.experts)
               : View{};
  }

  Range result_tallies() const { return Range{0, result_rows * result_width}.shifted(router_tallies().end); }
  View results_in(View tallies, Range documents) const {
    if (result_rows == 0) return {};
    return tallies.elements(result_tallies()).reshaped(result_rows, result_width).row_range(documents);
  }

  // The f64 numbers that the world sums in each round: kernel::StepTotals, the tallies, and each trained
  // unit's share of the squared norm.
  Range tally_totals() const {
    return Range{0, result_tallies().end}.shifted(sizeof(kernel::StepTotals) / sizeof(double));
  }
  Range unit_totals() const {
    return Range{0, std::ssize(parameters.trained_units())}.shifted(tally_totals().end);
  }
};

}  // namespace troupe
