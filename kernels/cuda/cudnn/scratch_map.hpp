// Where the parts of one plan's scratch memory start, in bytes.
#pragma once

#include <utility>

#include "core/buffer.hpp"
#include "kernels/cuda/cudnn/graph_shape.hpp"

namespace troupe::cuda::cudnn {

struct ScratchMap {
  // `layout` is the call's.
  ScratchMap(const Layout& layout, const GraphShape& shape, int64_t workspace_bytes) {
    const auto take = [this](int64_t count, int64_t size) {
      return std::exchange(bytes, bytes + round_up(count * size, buffer_alignment));
    };
    const Extent& capacity = shape.capacity;
    lengths = take(capacity.documents, sizeof(int32_t));
    for (int index = 0; index < layout.operands(); ++index) {
      offsets[index] = take(capacity.documents + 1, sizeof(int64_t));
      const int64_t row_bytes = layout.cols_of(index) * size_of(layout.dtype_of(index));
      if (index == operand::log_sum && shape.padded_log_sum) {
        copies[index] = take(capacity.padded_tokens(), row_bytes);
      } else if (shape.layout.strides[index] != layout.strides[index]) {
        copies[index] = take(capacity.tokens, row_bytes);
      }
    }
    workspace = take(workspace_bytes, 1);
  }

  int64_t lengths = 0;
  PerOperand<int64_t> offsets{};
  PerOperand<std::optional<int64_t>> copies;  // Only for the operands that cuDNN does not see in place.
  int64_t workspace = 0;
  int64_t bytes = 0;
};

}  // namespace troupe::cuda::cudnn
