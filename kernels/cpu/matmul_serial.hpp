// One thread's matmul by oneDNN: directly in bf16 where the processor can, and else staged for sgemm.
#pragma once

#include "kernels/cpu/packed_rows.hpp"
#include "kernels/dense.hpp"

namespace troupe::cpu {

// A matmul whose b is absent, and whose a is not transposed. It uses the packed weights, rounded to a's type.
struct PackedProduct : kernel::Matmul {
  PackedBox packed;
};

constexpr PackedProduct product_of(const kernel::PackedMatmul& call) {
  return {{call.input, false, {}, call.transposed, call.output, call.bias, call.accumulate, call.scale},
          {call.format, call.weights, {0, call.format.cols}}};
}

// All take one matmul with some depth, an f32 c and no bias.
int64_t serial_scratch_floats(const kernel::Matmul& part);
int64_t serial_scratch_floats(const PackedProduct& part);
void multiply_serially(const kernel::Matmul& part, float* scratch);
void multiply_serially(const PackedProduct& part, float* scratch);

}  // namespace troupe::cpu
