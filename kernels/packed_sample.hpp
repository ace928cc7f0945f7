// Seeded packed weights, for the self-check and for tests.
#pragma once

#include <cmath>
#include <cstring>

#include "core/random.hpp"
#include "kernels/packed.hpp"

namespace troupe::kernel {

// Fills packed rows on the host with any codes, scales and phases, such that no weight is above `size`.
inline void draw_packed_rows(const PackedFormat& format, const View& rows, RandomKey key, float size = 1) {
  for (int64_t row = 0; row < rows.rows; ++row) {
    auto* bytes = rows.row<uint8_t>(row);
    for (int64_t i = 0; i < rows.cols; ++i) bytes[i] = static_cast<uint8_t>(key[row][i].bits());
    uint8_t* scales = bytes + format.code_bytes();
    const RandomKey own = key[row][rows.cols];
    const auto draw_floats = [&](int64_t count, float most) {
      for (int64_t i = 0; i < count; ++i) {
        const auto scale = static_cast<float>(most * (0.25 + 0.7 * own[i].uniform()));
        std::memcpy(scales + 4 * i, &scale, 4);
      }
    };
    if (format.codes == Codes::mxfp4) {
      for (int64_t i = 0; i < format.groups(); ++i)
        scales[i] = static_cast<uint8_t>(127 + std::ilogb(size / 6) - own[i].below(3));
    } else if (format.nested) {
      draw_floats(2 + format.spans(), size / 2);
      // A span ends within every other row.
      const int64_t reach = row % 2 == 0 ? std::min<int64_t>(format.cols, PackedFormat::nested_span)
                                         : PackedFormat::nested_span;
      const auto phase = static_cast<int32_t>(PackedFormat::nested_span -
                                              format.group * (1 + own.below(reach / format.group)));
      std::memcpy(scales + 4, &phase, 4);
    } else {
      draw_floats(format.groups(), size);
    }
  }
}

}  // namespace troupe::kernel
