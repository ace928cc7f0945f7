// The check that the kernels on packed weights share.
#pragma once

#include "kernels/packed.hpp"

namespace troupe::kernel {

// Whether `weights` holds rows × cols weights in that format. Without any weight, neither is looked at.
bool is_packed(const View& weights, const PackedFormat& format, int64_t rows, int64_t cols);

}  // namespace troupe::kernel
