#include "model/plan/recompute.hpp"

#include <algorithm>
#include <map>

namespace troupe {
namespace {

class Recomputer {
 public:
  explicit Recomputer(Tape& tape) : tape_(tape) {}

  // Points the task at rebuilt activations, appending the recipes that have not run yet.
  void redirect(Task& task) {
    for (Operand& operand : task.operands) {
      if (operand.source == Operand::Source::value && tape_.activations[operand.id].recipe) {
        operand.id = copy_of(operand.id, task.op);
      }
    }
  }

 private:
  int copy_of(int id, int op) {
    const auto [entry, is_new] = copies_.emplace(id, tape_.activations.size());
    if (!is_new) return entry->second;
    Activation copy = tape_.activations[id];
    Task recipe = *std::exchange(copy.recipe, std::nullopt);
    tape_.activations.push_back(std::move(copy));
    recipe.op = op;
    redirect(recipe);
    tape_.tasks.push_back(std::move(recipe));
    return entry->second;
  }

  Tape& tape_;
  std::map<int, int> copies_;
};

}  // namespace

void insert_recomputation(Tape& tape) {
  std::vector<Task> backward(tape.tasks.begin() + static_cast<ptrdiff_t>(tape.forward_tasks),
                             tape.tasks.end());
  tape.tasks.resize(tape.forward_tasks);
  Recomputer recomputer(tape);
  for (auto first = backward.begin(); first != backward.end();) {
    const auto last =
        std::find_if(first, backward.end(), [&](const Task& task) { return task.op != first->op; });
    std::for_each(first, last, [&](Task& task) { recomputer.redirect(task); });
    tape.tasks.insert(tape.tasks.end(), first, last);
    first = last;
  }
}

}  // namespace troupe
