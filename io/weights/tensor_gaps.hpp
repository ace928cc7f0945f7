// How far apart two sets of tensor files are. It reads a little at a time.
#pragma once

#include <optional>

#include "io/weights/tensor_files.hpp"

namespace troupe {

// Euclidean norms.
struct TensorGap {
  std::string name;
  double distance = 0;   // Of actual - expected.
  double size = 0;       // Of expected - origin.
  double magnitude = 0;  // Of expected.
};

// In the order of `tensors`. Without an origin, it is zero.
std::vector<TensorGap> measure_gaps(const std::vector<TensorInfo>& tensors,
                                    const std::filesystem::path& actual,
                                    const std::filesystem::path& expected,
                                    const std::optional<std::filesystem::path>& origin = {});

}  // namespace troupe
