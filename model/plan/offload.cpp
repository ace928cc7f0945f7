#include "model/plan/offload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

namespace troupe {
namespace {

// The positions are those of tasks.
struct BlockInput {
  int id = 0;
  size_t ready = 0;   // After its last writer in forward. Backward may write the same values again.
  size_t needed = 0;  // Its first user in backward, or zero if there is none.
};

std::vector<BlockInput> inputs_that_backward_reads(const Tape& tape) {
  std::vector<BlockInput> uses(tape.activations.size());
  for (size_t position = 0; position < tape.tasks.size(); ++position) {
    for (const Operand& operand : tape.tasks[position].operands) {
      if (operand.source != Operand::Source::value) continue;
      BlockInput& use = uses[operand.id];
      use.id = operand.id;
      if (operand.written && position < tape.forward_tasks) use.ready = position + 1;
      if (position >= tape.forward_tasks && use.needed == 0) use.needed = position;
    }
  }
  std::vector<BlockInput> inputs;
  for (const int id : tape.block_inputs) {
    if (uses[id].needed > 0) inputs.push_back(uses[id]);
  }
  return inputs;
}

Value new_copy_of(Tape& tape, Value original, bool on_host) {
  const Activation& model = tape.activations[original.id];
  Activation activation{.rows = model.rows, .cols = model.cols, .dtype = model.dtype, .on_host = on_host};
  tape.activations.push_back(std::move(activation));
  return {static_cast<int>(tape.activations.size()) - 1, original.cols};
}

bool clash_in_memory(const Tape& tape, const Operand& first, const Operand& second) {
  if (first.source != Operand::Source::value || (!first.written && !second.written)) return false;
  const Activation& one = tape.activations[first.id];
  const Activation& other = tape.activations[second.id];
  const auto memory_of = [&](const Activation& activation) {
    return Range{0, activation.bytes(tape.capacity)}.shifted(activation.offset);
  };
  return one.on_host == other.on_host && one.lasting == other.lasting &&
         !memory_of(one).within(memory_of(other)).empty();
}

}  // namespace

void offload_block_inputs(Tape& tape) {
  const std::vector<BlockInput> inputs = inputs_that_backward_reads(tape);
  std::multimap<size_t, Task> transfers;  // By the position that each goes before.
  const auto transfer = [&](Value from, Value to, size_t start, size_t end) {
    transfers.emplace(start, Task{Task::StartTransfer{}, {reads(from), writes(to)}});
    transfers.emplace(end, Task{Task::AwaitTransfer{}, {reads(from), writes(to)}});
  };
  std::map<int, int> fetched;
  for (size_t index = 0; index + 2 < inputs.size(); ++index) {
    const BlockInput& input = inputs[index];
    const BlockInput& next = inputs[index + 1];
    const Value original{input.id, {0, tape.activations[input.id].cols}};
    const Value stored = new_copy_of(tape, original, true);
    const Value copy = new_copy_of(tape, original, false);
    transfer(original, stored, input.ready, std::max(input.ready, next.ready));
    transfer(stored, copy, std::min(next.needed, input.needed), input.needed);
    fetched[input.id] = copy.id;
  }

  std::vector<Task> tasks = std::exchange(tape.tasks, {});
  tape.tasks.reserve(tasks.size() + transfers.size());
  auto due = transfers.begin();
  for (size_t position = 0; position < tasks.size(); ++position) {
    for (; due != transfers.end() && due->first == position; ++due)
      tape.tasks.push_back(std::move(due->second));
    for (Operand& operand : tasks[position].operands) {
      if (position >= tape.forward_tasks && operand.source == Operand::Source::value &&
          fetched.contains(operand.id))
        operand.id = fetched[operand.id];
    }
    tape.tasks.push_back(std::move(tasks[position]));
  }
  tape.forward_tasks += 2 * fetched.size();
}

int64_t offloaded_bytes(const Tape& tape) {
  int64_t bytes = 0;
  for (const Activation& activation : tape.activations)
    bytes += activation.on_host ? activation.bytes(tape.capacity) : 0;
  return bytes;
}

std::optional<std::string> find_transfer_flaw(const Tape& tape) {
  std::map<int, const Task*> running;  // By the activation that each writes.
  std::set<int> arrived;
  for (size_t position = 0; position < tape.tasks.size(); ++position) {
    const Task& task = tape.tasks[position];
    if (std::holds_alternative<Task::AwaitTransfer>(task.action)) {
      if (running.erase(task.operands[1].id) == 0)
        return fmt::format("task {} awaits a transfer that is not running", position);
      arrived.insert(task.operands[1].id);
      continue;
    }
    for (const auto& [id, transfer] : running) {
      for (const Operand& operand : task.operands) {
        if (clash_in_memory(tape, operand, transfer->operands[0]) ||
            clash_in_memory(tape, operand, transfer->operands[1]))
          return fmt::format("task {} uses the memory of the transfer to activation {}", position, id);
      }
    }
    if (!std::holds_alternative<Task::StartTransfer>(task.action)) continue;
    if (const int from = task.operands[0].id; tape.activations[from].on_host && !arrived.contains(from))
      return fmt::format("task {} fetches an activation that was not stored", position);
    running[task.operands[1].id] = &task;
  }
  if (!running.empty()) return "a transfer is never awaited";
  return std::nullopt;
}

}  // namespace troupe
