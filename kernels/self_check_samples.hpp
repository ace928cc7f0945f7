// The self-check's calls: at least one of each plain kernel, on tiny seeded operands.
#pragma once

#include <vector>

#include "kernels/self_check.hpp"

namespace troupe {

struct KernelSample {
  KernelCall call;
  DType dtype = DType::f32;
  std::vector<View> operands;  // In the image. They show whether the call went right.
};

constexpr int64_t kernel_sample_bytes = 6 << 20;

// The calls must run in order. Their operands lie in `memory`, and what those start as is written to `image`,
// on the host. Each has kernel_sample_bytes.
std::vector<KernelSample> kernel_samples(View image, View memory, const SampleChoice& choice);

}  // namespace troupe
