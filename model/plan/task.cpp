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

Task copy(Value from, Value to) {
  return launch({reads(from), writes(to)}, [](const Pass&, View x, View y) { return kernel::Copy{x, y}; });
}

Task add(Value first, Value second, Value sum) {
  return launch({reads(first), reads(second), writes(sum)}, [](const Pass&, View x, View more, View y) {
    return kernel::Blend{.input = x, .addend = more, .output = y};
  });
}

}  // namespace troupe
