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

struct SampleChoice {
  DType dtype = DType::f32;
  bool has_delta_net =
      false;  // The delta rule needs sound tensor cores, which no other model should depend on.
};

// Covers every kernel that such a job may use, except matmuls and attention on tensor cores, which the device
// checks as it prepares them. Blocks.
Defect compare_with_host(const Processor& device, const Processor& host, const SampleChoice& choice);

}  // namespace troupe
