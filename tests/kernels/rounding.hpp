// What storing a number in a half type does to it.
#pragma once

#include <array>

#include "core/dtype.hpp"

namespace troupe::test {

constexpr std::array<DType, 2> half_types{DType::bf16, DType::f16};
constexpr std::array<DType, 3> float_types{DType::f32, DType::bf16, DType::f16};

constexpr bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }

// The nearest value of a half type, by way of f32 as in a kernel. Any other type leaves the value alone.
inline double rounded(double value, DType dtype) {
  if (dtype == DType::bf16) return from_bf16(to_bf16(static_cast<float>(value)));
  if (dtype == DType::f16) return from_f16(to_f16(static_cast<float>(value)));
  return value;
}

// The most that rounding to nearest moves a number: half a unit in the last place. Truncation moves it twice
// as far.
struct Rounding {
  double relative = 0;  // bf16 has 8 significant bits, and f16 has 11.
  double absolute = 0;  // Half the distance between subnormals.
};

constexpr Rounding rounding_of(DType half) {
  return half == DType::bf16 ? Rounding{0x1p-8, 0x1p-134} : Rounding{0x1p-11, 0x1p-25};
}

}  // namespace troupe::test
