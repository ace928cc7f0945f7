// A whole model's tensors in memory, and comparisons between them.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <vector>

namespace troupe::test {

using Tensors = std::map<std::string, std::vector<float>>;

// What the order of sums may change in a loss or a gradient, relative to its size.
constexpr double fp32_tolerance = 2e-5;

Tensors read_tensors(const std::filesystem::path& folder);

// (before - after) / divisor
Tensors change_between(const Tensors& before, const Tensors& after, float divisor = 1);

// Each tensor's error must be within `tolerance` of its own norm. A tensor that is almost zero in truth, as
// a key bias's gradient can be, is measured against a hundredth of the largest norm instead.
testing::AssertionResult tensors_near(const Tensors& actual, const Tensors& expected, double tolerance);

}  // namespace troupe::test
