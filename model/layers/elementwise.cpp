#include "model/layers/elementwise.hpp"

namespace troupe {

Task copy(Value from, Value to) {
  return launch({reads(from), writes(to)}, [](const Pass&, View x, View y) { return kernel::Copy{x, y}; });
}

Task add(Value first, Value second, Value sum) {
  return launch({reads(first), reads(second), writes(sum)}, [](const Pass&, View x, View more, View y) {
    return kernel::Blend{.input = x, .addend = more, .output = y};
  });
}

Task multiply_by(Value value, double factor) {
  return launch({reads(value), writes(value)},
                [scale = static_cast<float>(factor)](const Pass&, View x, View y) {
                  return kernel::Blend{.input = x, .scale = scale, .output = y};
                });
}

}  // namespace troupe
