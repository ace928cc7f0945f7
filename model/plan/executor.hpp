// Binds a program's tasks to memory, and enqueues them on a stream.
#pragma once

#include <map>

#include "core/device.hpp"
#include "model/plan/program.hpp"

namespace troupe {

// Each kernel call of a micro-batch at its largest, for Kernels::prepare. Operands have shapes but no memory.
std::vector<KernelCall> largest_calls(const Tape& tape);
void for_each_largest_call(const Tape& tape, const std::function<void(const KernelCall&)>& visit);

// Where a tape's operands lie.
struct TapeMemory {
  View view_of(const Operand& operand, const BatchShape& shape) const;

  const Tape& tape;
  View arena;
  View lasting;
  std::vector<View> weights;  // By unit; absent unless the unit is on loan to compute.
  std::vector<View> gradients;
  View host;
};

class Executor {
 public:
  // Several executors on one stream may share an arena. Blocks until the constants are on the device.
  // A program that offloads activations needs `transfers`, a second stream that no one else uses.
  Executor(const Program& program, View arena, Device& device, Kernels& kernels, Stream& stream,
           Stream* transfers = nullptr);

  int64_t lasting_bytes() const { return lasting_.view().bytes(); }
  int64_t host_bytes() const { return host_.view().bytes(); }

  void begin(const Pass& pass) {
    pass_ = pass;
    pass_.router_tallies = tape_.router_tallies_in(pass.tallies);
    pass_.results =
        tape_.results_in(pass.tallies, Range{0, pass.shape.documents}.shifted(pass.first_document));
  }

  // Says where a whole unit is for the time being. An absent view ends the loan.
  void set_unit(Lent what, int unit, View memory);

  // For a gradient that was just lent, and holds nothing of use. A matmul that is a parameter's first
  // contribution overwrites it, and the rest of the unit is zeroed now.
  void start_gradient(int unit);

  // launch() takes a task that is not an exchange, and bind_exchange() a task that is.
  void launch(int index);
  std::pair<GroupKind, Collective> bind_exchange(int index);

  View view_of(const Operand& operand) const { return memory_.view_of(operand, pass_.shape); }
  // Absent unless the objective yields any.
  View scores() const { return view_of(reads(tape_.logits)); }

 private:
  struct GradientStart {
    std::vector<int> overwriting_tasks;
    std::vector<Range> zeroed;
  };

  static std::vector<GradientStart> find_gradient_starts(const Tape& tape);
  std::span<const View> bind(const Task& task);
  void launch_for_each_tenant(const Task::LaunchForTenants& action, std::span<const View> operands);
  void start_transfer(const Task& task);

  const Tape& tape_;
  Buffer lasting_;
  Buffer host_;
  TapeMemory memory_;
  Kernels& kernels_;
  Stream& stream_;
  Stream* transfers_;
  std::map<int, Fence> arrivals_;                     // By the activation that a running transfer writes.
  const std::vector<GradientStart> gradient_starts_;  // By unit.
  std::vector<bool> replaces_gradient_;               // By task, for its next launch.
  Pass pass_;
  std::vector<View> operands_;
};

}  // namespace troupe
