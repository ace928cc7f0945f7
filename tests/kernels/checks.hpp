// The two judgements on a kernel: against its reference, and against finite differences.
#pragma once

#include <gtest/gtest.h>

#include <limits>

#include "tests/kernels/workbench.hpp"

namespace troupe::test {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

// Cases scale their data so that results are near 1. The default then allows about a hundred roundings.
struct Tolerance {
  double absolute = 1e-5;
  double relative = 1e-5;
};

// Where the expected value is not finite, any value that is not finite will do.
testing::AssertionResult near(const Values& actual, const Values& expected, Tolerance tolerance = {});

// Makes operands and launches kernels.
using Case = std::function<void(Workbench&)>;

// On every back end, all matrices must end near the reference's, inputs included, with their guards intact
// and with the same bits throughout a family.
testing::AssertionResult matches_reference(const Case& run, Tolerance tolerance = {}, uint32_t seed = 1,
                                           Members members = Members::all);

// For RapidCheck: `draw` picks a case. Small cases are a single task, so by default one thread count will do.
bool always_matches_reference(const std::function<Case()>& draw, Tolerance tolerance = {},
                              Members members = Members::first);

// For `draw`: a number from `least` to `most`, and a coin.
int64_t any(int64_t least, int64_t most);
bool any_flag();

struct Shape {
  int64_t rows = 0;
  int64_t cols = 0;
};

using Views = std::vector<View>;

struct Differentiable {
  std::vector<Shape> inputs;
  std::function<View(Workbench&, const Views& inputs)> forward;
  // Returns one gradient per input.
  std::function<Views(Workbench&, const Views& inputs, View output_gradient)> backward;
};

// Each back end's gradients against central differences of the reference's forward pass, element by element.
testing::AssertionResult matches_differences(const Differentiable& function);

}  // namespace troupe::test
