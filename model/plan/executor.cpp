#include "model/plan/executor.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace troupe {

Executor::Executor(const Program& program, View arena, Device& device, Kernels& kernels, Stream& stream)
    : tape_(program.tape),
      arena_(arena),
      lasting_(device.allocate(Memory::device, DType::u8, program.arena.lasting, "constants and caches")),
      kernels_(kernels),
      stream_(stream),
      weights_(tape_.parameters.units.size()),
      gradients_(weights_.size()) {
  TROUPE_ASSERT(arena.bytes() >= program.arena.passing);
  for (const Activation& activation : tape_.activations) {
    if (activation.initial.empty()) continue;
    const Buffer staging = device.allocate(Memory::host, DType::f32, activation.cols, "a constant");
    std::copy(activation.initial.begin(), activation.initial.end(), staging.view().as<float>());
    stream.copy(staging.view(),
                lasting_.view().elements(Range{0, staging.view().bytes()}.shifted(activation.offset)));
    stream.synchronize();
  }
}

void Executor::prepare(Pass pass) {
  if (tape_.capacity.tokens == 0) return;
  // Nothing is lent yet. The kernels look only at alignment, so the arena's address stands in.
  pass.shape = tape_.capacity;
  pass.batch = BatchLayout(pass.shape).views(View::vector(arena_.data, DType::i32, 0), pass.shape);
  begin(pass);
  std::fill(weights_.begin(), weights_.end(), View::vector(arena_.data, tape_.dtype, 0));
  std::fill(gradients_.begin(), gradients_.end(), View::vector(arena_.data, DType::f32, 0));
  for (const Task& task : tape_.tasks) {
    if (const auto* action = std::get_if<Task::Launch>(&task.action))
      kernels_.prepare(stream_, action->bind(pass_, bind(task)));
  }
  std::fill(weights_.begin(), weights_.end(), View{});
  std::fill(gradients_.begin(), gradients_.end(), View{});
}

void Executor::set_unit(Lent what, int unit, View memory) {
  (what == Lent::weights ? weights_ : gradients_)[unit] = memory;
}

void Executor::launch(int index) {
  const Task& task = tape_.tasks[index];
  if (std::holds_alternative<Task::Zero>(task.action)) return stream_.zero(bind(task)[0]);
  kernels_.launch(stream_, std::get<Task::Launch>(task.action).bind(pass_, bind(task)));
}

std::pair<GroupKind, Collective> Executor::bind_exchange(int index) {
  const Task& task = tape_.tasks[index];
  const auto& action = std::get<Task::Exchange>(task.action);
  return {action.group, action.bind(pass_, bind(task))};
}

View Executor::view_of(const Operand& operand) const {
  if (operand.source == Operand::Source::absent) return {};
  if (operand.source == Operand::Source::value) {
    const Activation& activation = tape_.activations[operand.id];
    std::byte* data = (activation.lasting ? lasting_.view() : arena_).as<std::byte>() + activation.offset;
    return View::matrix(data, activation.dtype, activation.rows(pass_.shape), activation.cols)
        .col_range(operand.cols);
  }
  const Parameter& parameter = tape_.parameters.all[operand.id];
  const View unit = (operand.source == Operand::Source::weights ? weights_ : gradients_)[parameter.unit];
  TROUPE_ASSERT(unit.present());
  return parameter.view_in(unit);
}

std::span<const View> Executor::bind(const Task& task) {
  operands_.clear();
  for (const Operand& operand : task.operands) operands_.push_back(view_of(operand));
  return operands_;
}

}  // namespace troupe
