// Compares a device's plain kernels with the CPU's, on tiny seeded operands.
#pragma once

#include "core/device.hpp"
#include "kernels/kernels.hpp"
#include "kernels/trials.hpp"

namespace troupe {

struct Processor {
  Device& device;
  Kernels& kernels;
};

// Covers every kernel that a job in `dtype` may use, except Matmul and attention on tensor cores, which the
// device checks as it prepares them. Blocks.
Defect compare_with_host(const Processor& device, const Processor& host, DType dtype);

}  // namespace troupe
