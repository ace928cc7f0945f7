// Moves a run of weights or of optimizer state between the host and the form that it has on a device. Files
// hold 8-bit moments as the f32s that they stand for, which encode to the same codes again. These calls
// block.
#pragma once

#include <vector>

#include "core/device.hpp"
#include "kernels/lean_update.hpp"

namespace troupe {

// What decodes a run of 8-bit moments.
struct BlockScales {
  View memory;
  int block_bits = 0;
  bool is_signed = false;

  bool present() const { return block_bits > 0; }

  // For some of the run's moments, which are whole blocks.
  BlockScales part(Range moments) const {
    if (!present()) return {};
    return {memory.elements({moments.begin >> block_bits, moments.end >> block_bits}), block_bits, is_signed};
  }
};

// `staged` is host memory of the stream's device: f32 if there are scales, and otherwise of the type of `to`.
// It may be overwritten.
void upload_state(Stream& stream, View staged, View to, const BlockScales& scales);

// `staged` is such memory too, and always f32.
void download_state(Stream& stream, View from, const BlockScales& scales, View staged);

// Copies the segments to the start of `table`.
void upload_segments(Device& device, Stream& stream, const std::vector<kernel::Segment>& segments,
                     View table);

}  // namespace troupe
