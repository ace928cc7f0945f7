// Binds a program's tasks to memory, and enqueues them on a stream.
#pragma once

#include "core/device.hpp"
#include "model/plan/program.hpp"

namespace troupe {

class Executor {
 public:
  // Several executors on one stream may share an arena. Blocks until the constants are on the device.
  Executor(const Program& program, View arena, Device& device, Kernels& kernels, Stream& stream);

  int64_t lasting_bytes() const { return lasting_.view().bytes(); }

  // Shows the kernels every call at its largest. Of the pass, only the loss, scale and fault count.
  void prepare(Pass pass);

  void begin(const Pass& pass) { pass_ = pass; }

  // Says where a whole unit is for the time being. An absent view ends the loan.
  void set_unit(Lent what, int unit, View memory);

  // For a task that is not an exchange, and for one that is.
  void launch(int index);
  std::pair<GroupKind, Collective> bind_exchange(int index);

  View view_of(const Operand& operand) const;

 private:
  std::span<const View> bind(const Task& task);

  const Tape& tape_;
  View arena_;
  Buffer lasting_;
  Kernels& kernels_;
  Stream& stream_;
  Pass pass_;
  std::vector<View> weights_;
  std::vector<View> gradients_;
  std::vector<View> operands_;
};

}  // namespace troupe
