// One thread's matmul of a block, for products that use each element of a large matrix only a few times, as
// experts do their weights. A library's matmul would wait for memory and then multiply. This one fetches the
// next block while it multiplies.
#pragma once

#include "core/view.hpp"

namespace troupe::cpu {

// A matrix in strips is f32, and cut into runs of columns that each lie dense, in the order of their use.
// Every instruction set's strip divides this width.
constexpr int64_t widest_strip = 64;
constexpr int64_t strip_floats(int64_t rows, int64_t cols) { return rows * round_up(cols, widest_strip); }

// Lays out the matrix or its transpose, converting it to f32.
void stage_in_strips(const View& from, bool transpose, float* strips);

// c = scale · a·b, or c += that.
struct StripMatmul {
  View a;                    // f32
  const float* b = nullptr;  // In strips.
  View c;                    // f32
  bool accumulate = false;
  float scale = 1;
  View ahead;  // What the caller will read next; optional. It is drawn into the cache meanwhile.
};

void multiply_strips(const StripMatmul& call);

}  // namespace troupe::cpu
