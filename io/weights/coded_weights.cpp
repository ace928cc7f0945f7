#include "io/weights/coded_weights.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace troupe {

Range CodedWeights::cover(Range weights, int64_t block_size, int64_t total) {
  block = block_size;
  held = {weights.begin / block * block, std::min(round_up(weights.end, block), total)};
  return blocks();
}

// The sums have a loop of their own, so that no compiler fuses them with the products.
void CodedWeights::decode_nested_scales() {
  const int64_t phase = blocks().begin % blocks_in_span;
  scales.resize(scale_codes.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i)
    scales[i] = scale_book[scale_codes[i]] * span_scales[(phase + i) / blocks_in_span];
  for (float& scale : scales) scale += scale_offset;
}

void CodedWeights::decode(Range weights, float* values) const {
  TROUPE_ASSERT(weights.within(held) == weights);
  const Range own = weights.shifted(-held.begin);
  for (int64_t index = own.begin / block; index * block < own.end; ++index) {
    const Range run = Range{index, index + 1}.scaled(block).within(own);
    const float scale = scales[index];
    if (book.empty()) {
      for (int64_t i = run.begin; i < run.end; ++i)
        *values++ = static_cast<float>(static_cast<int8_t>(codes[i])) * scale * (1.0F / 127);
    } else {
      for (int64_t i = run.begin; i < run.end; ++i)
        *values++ = book[codes[i >> 1] >> (~i & 1) * 4 & 15] * scale;
    }
  }
}

}  // namespace troupe
