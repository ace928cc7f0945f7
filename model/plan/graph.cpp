#include "model/plan/graph.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "model/plan/recompute.hpp"

namespace troupe {

Graph::Graph(const RecordingOptions& options) : options_(options) {
  // A sequence rank has only the targets among its own tokens.
  BatchShape& capacity = options_.capacity;
  capacity.targets = std::min(capacity.targets, Partition{capacity.tokens, sequence().size}.largest());
  tape_.capacity = capacity;
  tape_.dtype = options.dtype;
}

void Graph::begin_unit() { unit_before_ = std::exchange(unit_, units_++); }

void Graph::resume_unit_of(Weight weight) { unit_before_ = std::exchange(unit_, (*this)[weight].unit); }

Weight Graph::parameter(Parameter parameter) {
  TROUPE_ASSERT(unit_ >= 0 && !parameter.pieces.empty());
  parameter.unit = unit_;
  parameter.frozen = !parameter.is_factor() && freezes(module_of(parameter.pieces[0].tensor.name));
  int64_t size = 0;
  for (Piece& piece : parameter.pieces) {
    size += piece.box.size();
    if (adapter_ != nullptr && !parameter.frozen) piece.tensor.name.insert(0, adapter_prefix);
  }
  parameter.cols = parameter.is_matrix() ? parameter.pieces[0].box.cols.size() : size;
  parameter.rows = size / parameter.cols;
  tape_.parameters.all.push_back(std::move(parameter));
  return {static_cast<int>(tape_.parameters.all.size()) - 1};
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
  const Activation& model = tape_.activations[other.id];
  return value(model.rows, cols.value_or(other.width()), other.placement, dtype.value_or(model.dtype));
}

Value Graph::lasting(int64_t rows, int64_t cols, std::optional<DType> dtype) {
  const Value result = value([rows](const BatchShape&) { return rows; }, cols, Placement::replicated, dtype);
  tape_.activations.back().lasting = true;
  return result;
}

Value Graph::constant(std::vector<float> row) {
  const Value result = lasting(1, std::ssize(row), DType::f32);
  tape_.activations.back().initial = std::move(row);
  return result;
}

void Graph::emit(Task task) {
  bool had_results = false;
  for (Operand& operand : task.operands) {
    had_results |= operand.written;
    if (operand.source == Operand::Source::gradient && (*this)[{operand.id}].frozen) operand = {};
  }
  if (had_results && std::ranges::none_of(task.operands, &Operand::written)) return;
  task.op = op_;
  tape_.tasks.push_back(std::move(task));
}

void Graph::recompute_with(Value value, Task recipe) {
  tape_.activations[value.id].recipe = std::move(recipe);
}

void Graph::offer_input(Value value) {
  const std::optional<int> source = std::exchange(unit_before_, std::nullopt);
  if (!source) return;
  tape_.activations[value.id].kept = true;
  if (options_.purpose == Purpose::generation || source < 0) return;

  const int64_t probe = std::ssize(tape_.probes);
  tape_.probes.push_back(*source);
  const Value sums =
      this->value([](const BatchShape&) { return 1; }, value.width(), value.placement, DType::f32);
  emit(zero(sums));
  emit(launch({reads(value), writes(sums)}, [](const Pass&, View x, View y) {
    return kernel::ColumnSum{x, y};
  }));
  emit(launch({reads(sums)}, [probe](const Pass& pass, View x) {
    return kernel::SumOfSquares{x, pass.tallies.elements({probe, probe + 1})};
  }));
}

void Graph::on_backward(std::function<void()> derivative) { derivatives_.push_back(std::move(derivative)); }

std::optional<Value> Graph::gradient_if_any(Value value) const {
  const auto found = gradients_.find(value.id);
  if (found == gradients_.end()) return std::nullopt;
  return Value{found->second, value.cols, value.placement};
}

Value Graph::gradient(Value value) const { return gradient_if_any(value).value(); }

Value Graph::new_gradient(Value of) {
  if (!gradients_.contains(of.id)) {
    const Activation& whole = tape_.activations[of.id];
    gradients_[of.id] = value(whole.rows, whole.cols, of.placement, whole.dtype).id;
    tape_.activations.back().kept = true;
  }
  return gradient(of);
}

void Graph::set_gradient(Value value, Value gradient) {
  TROUPE_ASSERT(value.cols == gradient.cols && value.width() == tape_.activations[value.id].cols);
  gradients_[value.id] = gradient.id;
}

std::optional<Value> Graph::carried_gradient(Value value) const {
  const auto found = carried_.find(value.id);
  return found == carried_.end() ? std::nullopt : std::optional(found->second);
}

void Graph::drop_needless_derivatives() {
  std::set<int> needed;
  const auto matters = [&](const Operand& operand) {
    return operand.written && (operand.source == Operand::Source::gradient || needed.contains(operand.id));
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
  for (auto derivative = derivatives_.rbegin(); training() && derivative != derivatives_.rend();
       ++derivative) {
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
  insert_recomputation(tape, options.checkpointing);
  return tape;
}

}  // namespace troupe
