#include "model/plan/task.hpp"

namespace troupe {

bool Task::conflicts_with(const Task& other) const {
  for (const Operand& mine : operands) {
    for (const Operand& theirs : other.operands) {
      const bool same =
          mine.source == Operand::Source::value && theirs.source == mine.source && theirs.id == mine.id;
      if (same && (mine.written || theirs.written)) return true;
    }
  }
  return false;
}

}  // namespace troupe
