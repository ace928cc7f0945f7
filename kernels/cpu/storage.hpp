// The types in which floating-point operands are stored, and the step from a DType to one of them.
#pragma once

#include "core/dtype.hpp"
#include "core/error.hpp"

namespace troupe::cpu {

// Bits without arithmetic. They become numbers in a vector's load.
enum class Bf16 : uint16_t {};
enum class F16 : uint16_t {};

// Calls `visit` with a float, a Bf16 or an F16, of which only the type matters. Not every compiler builds a
// lambda for the instruction set around it, so `visit` leaves vectors to the functions that it calls.
template <class Visitor>
void with_storage(DType dtype, Visitor visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::bf16) return visit(Bf16{});
  TROUPE_ASSERT(dtype == DType::f16);
  return visit(F16{});
}

}  // namespace troupe::cpu
