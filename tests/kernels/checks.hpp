// The two judgements on a kernel: against its reference, and against finite differences.
#pragma once

#include <gtest/gtest.h>

#include <limits>

#include "tests/kernels/rounding.hpp"
#include "tests/kernels/workbench.hpp"

namespace troupe::test {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

// Cases scale their data so that results are near 1. The default then allows about a hundred roundings
// in f32. Against its reference, a matrix of a half type is also allowed the one rounding of its store.
struct Tolerance {
  double absolute = 1e-5;
  double relative = 1e-5;
  // Roundings to a half type on the way to a result. They fall on the terms of a sum that may cancel, so each
  // counts against the matrix's largest element, or against 1 if that is more.
  int inner_roundings = 0;
};

// Where the expected value is not finite, any value that is not finite will do.
testing::AssertionResult near(const Values& actual, const Values& expected, Tolerance tolerance = {});

// Makes operands and launches kernels.
using Case = std::function<void(Workbench&)>;

// On every back end, all matrices must end near the reference's, inputs included, with their guards intact
// and with the same bits throughout a family.
testing::AssertionResult matches_reference(const Case& run, Tolerance tolerance = {}, uint32_t seed = 1,
                                           Members members = Members::all, DType dtype = DType::f32);

// The same with f32, bf16 and f16 in turn as the workbench's type.
testing::AssertionResult matches_in_every_type(const Case& run, Tolerance tolerance = {});

// For RapidCheck: `draw` picks a case, which runs in any one type. Small cases are a single task, so by
// default one thread count will do.
bool always_matches_reference(const std::function<Case()>& draw, Tolerance tolerance = {},
                              Members members = Members::first);

// For `draw`: a number from `least` to `most`, and a coin.
int64_t any(int64_t least, int64_t most);
bool any_flag();

// For a case that states its own expectations: runs it on the references, then on one back end of each
// family.
void on_reference_and_backends(const Case& run, DType dtype = DType::f32);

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
