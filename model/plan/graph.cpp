#include "model/plan/graph.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "model/plan/offload.hpp"
#include "model/plan/recompute.hpp"

namespace troupe {

Graph::Graph(const RecordingOptions& options) : options_(options) {
  tape_.capacity = options_.capacity = capacity_of_rank(options.capacity, sequence().size);
  tape_.holds_weights = sampling() && options.sampler.holds_weights;
  tape_.max_tenant_rank = options.max_tenant_rank;
  tape_.dtype = options.dtype;
  tape_.result_rows = options.round_documents;
  tape_.needs.rows.is_given = options.round_documents > 0;
  tape_.needs.rows.pages = options.sampler.pages_in_sequence();
}

void Graph::begin_unit() { unit_before_ = std::exchange(unit_, units_++); }

void Graph::resume_unit_of(Weight weight) { unit_before_ = std::exchange(unit_, (*this)[weight].unit); }

Weight Graph::parameter(Parameter parameter) {
  TROUPE_ASSERT(unit_ >= 0 && !parameter.pieces.empty());
  if (next_original_) {
    const Weight original{(*next_original_)++};
    if ((*this)[original].kind.frozen()) return original;
    parameter = (*this)[original];
    parameter.kind = {UpdateRule::frozen, parameter.kind.storage, parameter.kind.group};
    tape_.parameters.all.push_back(std::move(parameter));
    return {static_cast<int>(tape_.parameters.all.size()) - 1};
  }
  parameter.unit = unit_;
  const bool is_frozen = !parameter.is_factor() && freezes(module_of(parameter.pieces[0].tensor.name));
  parameter.kind = {is_frozen ? UpdateRule::frozen : options_.rule, options_.dtype, parameter.kind.group,
                    options_.pure_bf16 && !is_frozen};
  const int64_t size = parameter.size();
  for (Piece& piece : parameter.pieces) {
    if (adapter_ != nullptr && !is_frozen)
      piece.tensor.name = std::string(adapter_prefix) + peft_name(piece.tensor.name);
  }
  parameter.cols = parameter.is_matrix() ? parameter.pieces[0].box.cols.size() : size;
  parameter.rows = size / parameter.cols;
  if (parameter.role == Parameter::Role::vocabulary)
    parameter.rows = round_up(parameter.rows, feature_grain(parameter.rows));
  if (packs(parameter)) parameter.pack(quantisation_.codes, quantisation_.nested);
  tape_.parameters.all.push_back(std::move(parameter));
  return {static_cast<int>(tape_.parameters.all.size()) - 1};
}

// A classifier's head stays as it is.
bool Graph::packs(const Parameter& parameter) const {
  return quantisation_.codes != kernel::Codes::none && parameter.kind.frozen() && !parameter.optional &&
         (parameter.is_linear() || parameter.is_experts()) &&
         quantisation_.packs(parameter.pieces[0].tensor.name, parameter.is_experts());
}

Value Graph::value(Extent rows, int64_t cols, Placement placement, std::optional<DType> dtype) {
  tape_.activations.push_back(
      {.rows = std::move(rows), .cols = cols, .dtype = dtype.value_or(options_.dtype)});
  return {static_cast<int>(tape_.activations.size()) - 1, {0, cols}, placement};
}

Value Graph::per_token(int64_t cols, Placement placement, std::optional<DType> dtype) {
  const Axis axis = placement == Placement::split_tokens ? tensor() : Axis{};
  return value(
      [axis, outer = sequence()](const BatchShape& shape) {
        return axis.share_of(outer.share_of(shape.tokens).size()).size();
      },
      cols, placement, dtype);
}

Value Graph::like(Value other, std::optional<int64_t> cols, std::optional<DType> dtype) {
  return value(rows_of(other), cols.value_or(other.width()), other.placement,
               dtype.value_or(dtype_of(other)));
}

Extent Graph::rows_of(Value value) const {
  const Extent& whole = tape_.activations[value.id].rows;
  if (value.rows == every_row) return whole;
  return [whole, tile = value.rows](const BatchShape& shape) {
    return tile.within({0, whole(shape)}).size();
  };
}

std::vector<Range> Graph::tiles_of(Value value, int64_t size) const {
  const int64_t rows = rows_of(value)(options_.capacity);
  std::vector<Range> tiles{{0, size}};
  while (tiles.back().end < rows) tiles.push_back(tiles.back().shifted(size));
  return tiles;
}

Value Graph::lasting(int64_t rows, int64_t cols, std::optional<DType> dtype) {
  const Value result = value([rows](const BatchShape&) { return rows; }, cols, Placement::replicated, dtype);
  tape_.activations.back().lasting = true;
  return result;
}

// Tenants train while others sample.
Value Graph::spanning_passes(int64_t rows, int64_t cols, std::optional<DType> dtype) {
  if (has_tenants()) return lasting(rows, cols, dtype);
  const Value result = value([rows](const BatchShape&) { return rows; }, cols, Placement::replicated, dtype);
  tape_.activations.back().spans_passes = true;
  return result;
}

Value Graph::constant(std::vector<float> row, DType dtype) {
  const Value result = lasting(1, std::ssize(row), dtype);
  tape_.activations.back().initial = std::move(row);
  return result;
}

void Graph::emit(Task task) {
  bool had_results = false;
  for (Operand& operand : task.operands) {
    had_results |= operand.written;
    if (operand.source == Operand::Source::value && !operand.written) {
      TROUPE_ASSERT(!overwritten_.contains(operand.id));
      consumed_.insert(operand.id);
    }
    if (operand.source == Operand::Source::gradient && (*this)[{operand.id}].kind.frozen()) operand = {};
  }
  if (had_results && std::ranges::none_of(task.operands, &Operand::written)) return;
  task.op = op_;
  tape_.tasks.push_back(std::move(task));
}

void Graph::recompute_with(Value value, Task recipe) {
  if (!keeps_activations() && op_ == 0) tape_.activations[value.id].recipe = std::move(recipe);
}

void Graph::change_in_place(Value value) {
  TROUPE_ASSERT(!consumed_.contains(value.id));
  tape_.activations[value.id].recipe.reset();
  on_backward([this, id = value.id] { overwritten_.insert(id); });
}

void Graph::keep(Value value) {
  tape_.activations[value.id].kept = true;
  tape_.activations[value.id].recipe.reset();
}

void Graph::offer_input(Value value) {
  const std::optional<int> source = std::exchange(unit_before_, std::nullopt);
  if (!source || next_original_) return;
  keep(value);
  if (std::ranges::count(tape_.block_inputs, value.id) == 0) tape_.block_inputs.push_back(value.id);
  if (source < 0) return;

  const int64_t probe = std::ssize(tape_.probes);
  tape_.probes.push_back(*source);
  if (!adds_to_tallies()) return;
  emit(launch({reads(value)}, [probe](const Pass& pass, View x) {
    return kernel::FlagNonFinite{x, pass.tallies.elements({probe, probe + 1})};
  }));
}

void Graph::on_backward(std::function<void()> derivative) { derivatives_.push_back(std::move(derivative)); }

std::function<void()> Graph::record_apart(const std::function<void()>& ops) {
  auto others = std::exchange(derivatives_, {});
  ops();
  std::ranges::reverse(derivatives_);
  return [own = std::exchange(derivatives_, std::move(others))] {
    for (const auto& derivative : own) derivative();
  };
}

void Graph::record_reference(const std::function<void()>& ops) {
  const Purpose purpose = std::exchange(options_.purpose, Purpose::evaluation);
  const Routers routers = tape_.routers;
  const size_t tasks = tape_.tasks.size();
  next_original_ = 0;
  record_apart(ops);
  next_original_.reset();
  tape_.routers = routers;
  options_.purpose = purpose;
  if (purpose == Purpose::counting || purpose == Purpose::sampling) tape_.tasks.resize(tasks);
}

std::vector<Range> Graph::Gradient::gaps_in(Range cols) const {
  std::vector<Range> sorted = written;
  std::ranges::sort(sorted, {}, &Range::begin);
  sorted.push_back({cols.end, cols.end});
  std::vector<Range> gaps;
  for (const Range range : sorted) {
    if (const Range gap{cols.begin, std::min(range.begin, cols.end)}; !gap.empty()) gaps.push_back(gap);
    cols.begin = std::max(cols.begin, range.end);
  }
  return gaps;
}

// A head writes gradients during forward, and checkpointing must not drop those.
Value Graph::new_gradient_like(Value value) {
  const Value result = like(value);
  tape_.activations.back().kept = true;
  return result;
}

Graph::Gradient& Graph::gradient_state(Value of) {
  TROUPE_ASSERT(of.rows == every_row);
  const auto [entry, is_new] = gradients_.try_emplace(of.id);
  if (is_new) entry->second.sum = new_gradient_like({of.id, {0, tape_.activations[of.id].cols}});
  entry->second.sum.placement = of.placement;
  return entry->second;
}

void Graph::unshare(Gradient& state) {
  if (!std::exchange(state.is_shared, false)) return;
  const Value shared = state.sum;
  if (!state.pending.empty() && !state.pending.back().is_shared && state.pending.back().cols == shared.cols) {
    state.sum.id = state.pending.back().value.id;
    state.pending.pop_back();
    return emit(add(shared, state.sum, state.sum));
  }
  state.sum = new_gradient_like(shared);
  emit(copy(shared, state.sum));
}

// Only contiguous memory can be zeroed.
void Graph::zero_gaps(Gradient& state, Range cols) {
  for (const Range gap : state.gaps_in(cols)) {
    const Value zeros = new_gradient_like(state.sum.columns(gap));
    emit(zero(zeros));
    emit(copy(zeros, state.sum.columns(gap)));
    state.written.push_back(gap);
  }
}

Value Graph::gradient(Value of) {
  Gradient& state = gradient_state(of);
  if (!state.pending.empty()) unshare(state);
  for (const Gradient::Term& term : std::exchange(state.pending, {})) {
    zero_gaps(state, term.cols);
    emit(add(term.value, state.sum.columns(term.cols), state.sum.columns(term.cols)));
  }
  zero_gaps(state, of.cols);
  return state.sum.columns(of.cols);
}

Value Graph::writable_gradient(Value of) {
  unshare(gradient_state(of));
  return gradient(of);
}

Value Graph::new_contribution(Value of) {
  Gradient& state = gradient_state(of);
  if (state.gaps_in(of.cols) == std::vector{of.cols})
    return state.sum.columns(state.written.emplace_back(of.cols));
  state.pending.push_back({of.cols, new_gradient_like(of)});
  return state.pending.back().value;
}

std::pair<Value, Result> Graph::accumulating_contribution(Value of) {
  const Gradient& state = gradient_state(of);
  if (!state.is_shared && state.gaps_in(of.cols).empty())
    return {state.sum.columns(of.cols), Result::added_to};
  return {new_contribution(of), Result::replaced};
}

void Graph::contribute(Value of, Value term) {
  TROUPE_ASSERT(of.width() == term.width());
  if (is_whole(of) && is_whole(term) && gradients_.try_emplace(of.id, Gradient{term, true, {of.cols}}).second)
    return;
  gradient_state(of).pending.push_back({of.cols, term, true});
}

std::optional<Value> Graph::take_gradient(Value of) {
  if (!is_whole(of) || !gradients_.contains(of.id)) return std::nullopt;
  const Value sum = gradient(of);
  gradients_.erase(of.id);
  return sum;
}

void Graph::drop_needless_derivatives() {
  std::set<int> needed;
  const auto matters = [&](const Operand& operand) {
    return operand.written && (operand.source != Operand::Source::value || needed.contains(operand.id));
  };
  std::vector<Task> kept;
  for (; tape_.tasks.size() > tape_.forward_tasks; tape_.tasks.pop_back()) {
    Task& task = tape_.tasks.back();
    if (std::ranges::none_of(task.operands, matters)) continue;
    for (const Operand& operand : task.operands) {
      if (operand.source == Operand::Source::value && !operand.written) needed.insert(operand.id);
    }
    kept.push_back(std::move(task));
  }
  std::move(kept.rbegin(), kept.rend(), std::back_inserter(tape_.tasks));
}

Tape Graph::finish() {
  tape_.forward_tasks = tape_.tasks.size();
  const auto derivatives = std::exchange(derivatives_, {});
  for (auto derivative = derivatives.rbegin(); training() && derivative != derivatives.rend(); ++derivative) {
    ++op_;
    (*derivative)();
  }
  drop_needless_derivatives();

  // Laying out renumbers the units, so a probe follows its block's first parameter.
  std::vector<Parameter>& all = tape_.parameters.all;
  for (int& probe : tape_.probes)
    probe = static_cast<int>(std::ranges::find(all, probe, &Parameter::unit) - all.begin());
  tape_.parameters.lay_out();
  for (int& probe : tape_.probes) probe = all[probe].unit;
  return std::move(tape_);
}

Tape record(const Model& model, const RecordingOptions& options) {
  Graph graph(options);
  model(graph);
  Tape tape = graph.finish();
  if (options.expert.size > 1 && tape.routers.layers.empty())
    throw InputError("expert_parallel_size is {}, but the model has no experts; leave it out",
                     options.expert.size);
  insert_recomputation(tape, options.checkpointing);
  if (options.offloads_activations) offload_block_inputs(tape);
  return tape;
}

}  // namespace troupe
