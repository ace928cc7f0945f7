#include "model/plan/recompute.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace troupe {
namespace {

class Recomputer {
 public:
  Recomputer(Tape& tape, bool checkpointing) : tape_(tape) {
    for (size_t task = 0; checkpointing && task < tape.forward_tasks; ++task) {
      for (const Operand& operand : tape.tasks[task].operands) {
        if (operand.source != Operand::Source::value || !operand.written) continue;
        const Activation& activation = tape.activations[operand.id];
        if (!activation.kept && !activation.lasting) writers_[operand.id].push_back(task);
      }
    }
  }

  // Points the task at rebuilt activations, appending the tasks that rebuild what it reads.
  void redirect(Task& task) {
    for (Operand& operand : task.operands) {
      if (operand.source != Operand::Source::value) continue;
      if (!tape_.activations[operand.id].recipe && !writers_.contains(operand.id)) continue;
      if (!operand.written) rebuild(operand.id, task.op);
      operand.id = copy_of(operand.id);
    }
  }

 private:
  void rebuild(int id, int op) {
    if (!rebuilt_.insert(id).second) return;
    if (tape_.activations[id].recipe) return append(*tape_.activations[id].recipe, op);
    for (const size_t task : writers_.at(id)) {
      if (replayed_.insert(task).second) append(tape_.tasks[task], op);
    }
  }

  void append(Task task, int op) {
    task.op = op;
    redirect(task);
    tape_.tasks.push_back(std::move(task));
  }

  int copy_of(int id) {
    const auto [entry, is_new] = copies_.emplace(id, tape_.activations.size());
    if (is_new) {
      const Activation& original = tape_.activations[id];
      tape_.activations.push_back({original.rows, original.cols, original.dtype});
    }
    return entry->second;
  }

  Tape& tape_;
  std::map<int, std::vector<size_t>> writers_;  // The forward tasks that wrote each dropped activation.
  std::set<size_t> replayed_;
  std::set<int> rebuilt_;
  std::map<int, int> copies_;
};

}  // namespace

void insert_recomputation(Tape& tape, bool checkpointing) {
  std::vector<Task> backward(tape.tasks.begin() + static_cast<ptrdiff_t>(tape.forward_tasks),
                             tape.tasks.end());
  tape.tasks.resize(tape.forward_tasks);
  Recomputer recomputer(tape, checkpointing);
  for (auto first = backward.begin(); first != backward.end();) {
    const auto last =
        std::find_if(first, backward.end(), [&](const Task& task) { return task.op != first->op; });
    std::for_each(first, last, [&](Task& task) { recomputer.redirect(task); });
    tape.tasks.insert(tape.tasks.end(), first, last);
    first = last;
  }
}

}  // namespace troupe
