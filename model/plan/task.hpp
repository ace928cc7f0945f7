// A task is one kernel or collective with symbolic operands. Binding it to memory gives the call to enqueue.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "io/data/batches/batch.hpp"
#include "kernels/kernels.hpp"
#include "model/plan/tenants.hpp"

namespace troupe {

// How the ranks of a tensor group hold a value. Layers check it while recording.
enum class Placement {
  replicated,     // Each has all of it. Its gradient is partial.
  split_tokens,   // Each has some rows.
  split_columns,  // Each has some heads, features or ids.
  partial,        // It is the sum of what they have. Its gradient is replicated.
};

constexpr Range every_row{0, std::numeric_limits<int64_t>::max()};

// Some columns of an activation, in all of its rows or in a tile of them.
struct Value {
  int id = -1;
  Range cols;
  Placement placement = Placement::replicated;
  Range rows = every_row;  // In a small batch a tile is cut short or empty, and its tasks do nothing.

  int64_t width() const { return cols.size(); }
  Value columns(Range range) const { return {id, range.shifted(cols.begin), placement, rows}; }
  Value tile(Range range) const { return {id, cols, placement, range}; }  // Of a value that is no tile.
};

struct Weight {
  int id = -1;  // Into Parameters::all.
};

struct Operand {
  enum class Source { absent, value, weights, gradient, tenant_gradients };

  Source source = Source::absent;
  int id = -1;
  Range cols;  // Of a value.
  bool written = false;
  bool replaceable = false;  // Of a gradient: the task writes all of it, and heeds Pass::replaces_gradient.
  Range rows = every_row;    // Of a value.
};

inline Operand reads(Value value) {
  return {Operand::Source::value, value.id, value.cols, false, false, value.rows};
}
inline Operand writes(Value value) {
  return {Operand::Source::value, value.id, value.cols, true, false, value.rows};
}
inline Operand reads(Weight weight) { return {Operand::Source::weights, weight.id}; }
inline Operand adds_to(Weight weight) { return {Operand::Source::gradient, weight.id, {}, true}; }

inline Operand adds_to_or_replaces(Weight weight) {
  return {Operand::Source::gradient, weight.id, {}, true, true};
}

// It has no view, and only says that the task matters.
inline Operand adds_to_tenants() { return {Operand::Source::tenant_gradients, -1, {}, true}; }

template <class T>
Operand reads(const std::optional<T>& source) {
  return source ? reads(*source) : Operand{};
}

// What is known only when a micro-batch runs.
struct Pass {
  // A sequence rank has all of the batch's tokens here, and only its own targets.
  BatchShape shape;
  BatchShape round_totals;  // Over all ranks and micro-batches.
  BatchViews batch;
  View loss;                  // One f64, which the pass adds to.
  View tallies;               // The pass adds to these too; Tape gives their layout.
  View router_tallies;        // Those of them that Routers describes. The executor sets it.
  bool counts_routes = true;  // False if a counting pass has counted this micro-batch's choices of experts.
  float target_weight = 1;    // One over the step's targets on all ranks.
  // `loss_scale` and `fault` are in device memory, and may be null.
  const double* loss_scale = nullptr;
  kernel::IndexFault* fault = nullptr;
  bool replaces_gradient = false;  // The task that is being bound is the first to contribute to its gradient.
  int64_t first_document = 0;      // Among the round's.
  View results;            // The rows of Tape::result_tallies for this micro-batch. The executor sets it.
  bool continues = false;  // In sampling: the weights are those of the pass before.
  std::span<const PassTenant> tenants;
  // Their tokens count the rows that this rank's experts get, which may be other ranks' too.
  std::span<const PassTenant> tenants_at_experts;
};

struct Task {
  template <class Call>
  using Bind = std::function<Call(const Pass&, std::span<const View> operands)>;

  struct Launch {
    Bind<KernelCall> bind;
  };
  // Any number of kernels for each of the pass's tenants.
  struct LaunchForTenants {
    using Enqueue = std::function<void(const KernelCall&)>;
    std::function<void(const Pass&, const PassTenant&, const Enqueue&, std::span<const View> operands)> bind;
    std::span<const PassTenant> Pass::*tenants = &Pass::tenants;
  };
  struct Exchange {
    GroupKind group;
    Bind<Collective> bind;
  };
  struct Zero {};
  // A copy of the first operand to the second, one of which is in host memory. It runs beside the tasks that
  // follow, until an AwaitTransfer with the same operands.
  struct StartTransfer {};
  struct AwaitTransfer {};

  std::variant<Launch, LaunchForTenants, Exchange, Zero, StartTransfer, AwaitTransfer> action;
  std::vector<Operand> operands;
  int op = 0;  // Shared by the tasks of one op's derivative.

  bool is_exchange() const { return std::holds_alternative<Exchange>(action); }

  // Whether the two tasks must keep their order: one writes a value that the other touches.
  bool conflicts_with(const Task& other) const;
};

// Lets `bind` take the pass and then one View for each operand.
template <class Call, size_t count, class Function>
Task::Bind<Call> with_named_operands(Function bind) {
  return [bind = std::move(bind)](const Pass& pass, std::span<const View> views) -> Call {
    return [&]<size_t... index>(std::index_sequence<index...>) { return bind(pass, views[index]...); }
    (std::make_index_sequence<count>());
  };
}

template <size_t count, class Function>
Task launch(const Operand (&operands)[count], Function bind) {
  return {Task::Launch{with_named_operands<KernelCall, count>(std::move(bind))},
          {operands, operands + count}};
}

// `bind` takes the pass, the tenant, what enqueues a call, and then one View for each operand.
template <size_t count, class Function>
Task launch_for_tenants(const Operand (&operands)[count], Function bind) {
  return {Task::LaunchForTenants{[bind = std::move(bind)](const Pass& pass, const PassTenant& tenant,
                                                          const Task::LaunchForTenants::Enqueue& enqueue,
                                                          std::span<const View> views) {
            [&]<size_t... index>(std::index_sequence<index...>) {
              bind(pass, tenant, enqueue, views[index]...);
            }
            (std::make_index_sequence<count>());
          }},
          {operands, operands + count}};
}

template <size_t count, class Function>
Task exchange(GroupKind group, const Operand (&operands)[count], Function bind) {
  return {Task::Exchange{group, with_named_operands<Collective, count>(std::move(bind))},
          {operands, operands + count}};
}

inline Task zero(Value value) { return {Task::Zero{}, {writes(value)}}; }

// For values of one shape. The copy converts if the types differ, and `sum` may be either term.
Task copy(Value from, Value to);
Task add(Value first, Value second, Value sum);

}  // namespace troupe
