#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr float epsilon = 0.01F;

Case norm(int64_t tokens, int64_t runs, int64_t width, bool residual, bool frozen = false, float offset = 0) {
  return [=](Workbench& bench) {
    const int64_t cols = runs * width;
    const kernel::RmsNorm forward{.input = bench.random(tokens, cols),
                                  .addend = residual ? bench.random(tokens, cols) : View{},
                                  .sum = residual ? bench.output(tokens, cols) : View{},
                                  .weight = bench.random(1, width),
                                  .epsilon = epsilon,
                                  .output = bench.output(tokens, cols),
                                  .weight_offset = offset};
    bench.launch(forward);
    bench.launch(
        kernel::RmsNormBackward{.input = residual ? forward.sum : forward.input,
                                .weight = forward.weight,
                                .epsilon = epsilon,
                                .output_gradient = bench.random(tokens, cols, 0.25),
                                .carried_gradient = residual ? bench.random(tokens, cols) : View{},
                                .input_gradient = bench.output(tokens, cols),
                                .weight_gradient = frozen ? View{} : bench.random(1, width, 1, DType::f32),
                                .weight_offset = offset});
  };
}

TEST(RmsNorm, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(norm(301, 1, 177, true)));
  EXPECT_TRUE(matches_in_every_type(norm(201, 3, 64, false)));
  EXPECT_TRUE(matches_in_every_type(norm(301, 2, 45, true, true)));
  EXPECT_TRUE(matches_in_every_type(norm(9, 2, 45, true, false, 1)));
  EXPECT_TRUE(always_matches_reference(
      [] { return norm(any(0, 9), any(0, 3), any(1, 70), any_flag(), any_flag(), any_flag() ? 1 : 0); }));
}

// In either half type, 1 + 2^-12 is 1.
TEST(RmsNorm, AddsItsOffsetToTheWeightInFullPrecision) {
  const Case run = [](Workbench& bench) {
    const View gradient = bench.output(1, 2);
    bench.launch(kernel::RmsNormBackward{.input = bench.matrix(1, 2, {1, 1}),
                                         .weight = bench.matrix(1, 2, {0x1p-12, -0x1p-12}),
                                         .output_gradient = bench.filled(1, 2, 1),
                                         .input_gradient = gradient,
                                         .weight_offset = 1});
    EXPECT_TRUE(near(bench.read(gradient), {0x1p-12, -0x1p-12}));
  };
  for (const DType dtype : half_types) on_reference_and_backends(run, dtype);
}

TEST(RmsNorm, GivesTheSameBitsFromOneOperandOrTwo) {
  const Case run = [](Workbench& bench) {
    const kernel::RmsNorm two{
        bench.random(9, 77), bench.random(9, 77), bench.output(9, 77), bench.random(1, 77), epsilon,
        bench.output(9, 77)};
    const kernel::RmsNorm one{
        .input = two.sum, .weight = two.weight, .epsilon = epsilon, .output = bench.output(9, 77)};
    bench.launch(two);
    bench.launch(one);
    EXPECT_EQ(bench.read(one.output), bench.read(two.output));
  };
  for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
}

TEST(RmsNorm, PropagatesWhatIsNotFiniteWithinItsRun) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::RmsNorm{.input = bench.matrix(2, 4, {not_a_number, 1, 2, 3, 0, 0, infinity, 1}),
                                 .weight = bench.random(1, 2),
                                 .epsilon = epsilon,
                                 .output = bench.output(2, 4)});
  }));
}

TEST(RmsNorm, HasTheRightDerivative) {
  EXPECT_TRUE(matches_differences({
      .inputs = {{3, 38}, {1, 19}},
      .forward =
          [](Workbench& bench, const Views& inputs) {
            const View output = bench.output(3, 38);
            bench.launch(kernel::RmsNorm{.input = inputs[0],
                                         .weight = inputs[1],
                                         .epsilon = epsilon,
                                         .output = output,
                                         .weight_offset = 1});
            return output;
          },
      .backward =
          [](Workbench& bench, const Views& inputs, View incoming) {
            Views gradients{bench.output(3, 38), bench.filled(1, 19, 0)};
            bench.launch(kernel::RmsNormBackward{
                inputs[0], inputs[1], epsilon, incoming, {}, gradients[0], gradients[1], 1});
            return gradients;
          },
  }));
}

Case rope(int64_t tokens, int64_t heads, int64_t half, int64_t unrotated, bool inverse) {
  return [=](Workbench& bench) {
    const View angles = bench.output(tokens, 2 * half, DType::f32);
    bench.launch(kernel::RopeAngles{bench.random_indices(tokens, {0, 1 << 20}),
                                    bench.random(1, half, 1, DType::f32), 1.25F, angles});
    const int64_t head_size = 2 * half + unrotated;
    bench.launch(kernel::Rope{bench.random(tokens, heads * head_size), angles, head_size, inverse});
  };
}

TEST(Rope, MatchesItsReferenceAtDistantPositions) {
  EXPECT_TRUE(matches_in_every_type(rope(301, 3, 32, 0, false)));
  EXPECT_TRUE(matches_in_every_type(rope(9, 3, 8, 48, true)));
  EXPECT_TRUE(
      always_matches_reference([] { return rope(any(0, 9), any(0, 3), any(1, 40), any(0, 9), any_flag()); }));
}

TEST(Rope, IsDifferentiatedByItsInverse) {
  const auto rotated = [](Workbench& bench, View heads, bool inverse) {
    const View angles = bench.output(3, 6);
    bench.launch(
        kernel::RopeAngles{bench.indices({0, 1, 7}), bench.matrix(1, 3, {1, 0.5, 0.125}), 1.25F, angles});
    bench.launch(kernel::Rope{heads, angles, 8, inverse});
    return heads;
  };
  EXPECT_TRUE(matches_differences({
      .inputs = {{3, 16}},
      .forward = [&](Workbench& bench, const Views& inputs) { return rotated(bench, inputs[0], false); },
      .backward = [&](Workbench& bench, const Views& /*inputs*/,
                      View incoming) { return Views{rotated(bench, incoming, true)}; },
  }));
}

constexpr std::array functions{kernel::Function::gelu, kernel::Function::gelu_tanh,
                               kernel::Function::relu, kernel::Function::tanh,
                               kernel::Function::silu, kernel::Function::sigmoid};

void gate_both_ways(Workbench& bench, kernel::Function function, View gate, View up) {
  const auto output = [&] { return bench.output(gate.rows, gate.cols); };
  bench.launch(kernel::Gate{function, gate, up, output()});
  bench.launch(
      kernel::GateBackward{function, gate, up, bench.random(gate.rows, gate.cols), output(), output()});
}

Case gating(kernel::Function function, int64_t tokens, int64_t width) {
  return [=](Workbench& bench) {
    const View gate = bench.random(tokens, width, 6);
    gate_both_ways(bench, function, gate, bench.random(tokens, width, 6));
  };
}

TEST(Gate, MatchesItsReference) {
  for (const kernel::Function function : functions) {
    const int64_t tokens = function == kernel::Function::silu ? 201 : 5;
    EXPECT_TRUE(matches_in_every_type(gating(function, tokens, 99))) << static_cast<int>(function);
  }
  EXPECT_TRUE(
      always_matches_reference([] { return gating(functions.at(any(0, 5)), any(0, 9), any(0, 70)); }));
}

TEST(Gate, SaturatesAndPropagatesWhatIsNotFinite) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    const View gate = bench.matrix(
        1, 10, {-0x1p100, -200, -88.5, 0, 88.5, 200, 0x1p100, infinity, -infinity, not_a_number});
    gate_both_ways(bench, kernel::Function::silu, gate, bench.filled(1, 10, 0.5));
  }));
}

TEST(Gate, HasTheRightDerivative) {
  for (const kernel::Function function : functions) {
    EXPECT_TRUE(matches_differences({
        .inputs = {{3, 19}, {3, 19}},
        .forward =
            [&](Workbench& bench, const Views& inputs) {
              const View output = bench.output(3, 19);
              bench.launch(kernel::Gate{function, inputs[0], inputs[1], output});
              return output;
            },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              Views gradients{bench.output(3, 19), bench.output(3, 19)};
              bench.launch(
                  kernel::GateBackward{function, inputs[0], inputs[1], incoming, gradients[0], gradients[1]});
              return gradients;
            },
    })) << static_cast<int>(function);
  }
}

// `by` is absent if it has no rows.
Case scaled_by(Shape input, Shape by, bool in_place) {
  return [=](Workbench& bench) {
    const View x = bench.random(input.rows, input.cols);
    bench.launch(kernel::Scale{x, -1.7F, by.rows > 0 ? bench.random(by.rows, by.cols) : View{},
                               in_place ? x : bench.output(input.rows, input.cols)});
  };
}

TEST(Scale, MatchesItsReferenceForEachShapeOfFactors) {
  for (const Shape by : {Shape{}, {1, 1}, {1, 99}, {201, 1}, {201, 99}})
    EXPECT_TRUE(matches_in_every_type(scaled_by({201, 99}, by, false))) << by.rows << " x " << by.cols;
  EXPECT_TRUE(always_matches_reference([] {
    const Shape input{any(0, 9), any(0, 70)};
    return scaled_by(input, {any_flag() ? input.rows : any(0, 1), any_flag() ? input.cols : 1}, any_flag());
  }));
}

void activate_both_ways(Workbench& bench, kernel::Function function, View input) {
  bench.launch(kernel::Activate{function, input, bench.output(input.rows, input.cols)});
  bench.launch(kernel::ActivateBackward{function, input, bench.random(input.rows, input.cols),
                                        bench.output(input.rows, input.cols)});
}

Case activation(kernel::Function function, int64_t tokens, int64_t width) {
  return [=](Workbench& bench) { activate_both_ways(bench, function, bench.random(tokens, width, 7)); };
}

// CUDA's erfcf may err by four units in the last place, and a few products follow it.
constexpr Tolerance roundings{.absolute = 2e-7, .relative = 1e-6};

TEST(Activate, MatchesItsReferenceToRounding) {
  for (const kernel::Function function : functions)
    EXPECT_TRUE(matches_in_every_type(activation(function, 201, 99), roundings))
        << static_cast<int>(function);
  const auto draw = [] { return activation(functions.at(any(0, 5)), any(0, 9), any(0, 70)); };
  EXPECT_TRUE(always_matches_reference(draw));
}

TEST(Activate, KeepsItsRelativeAccuracyNearZero) {
  Values inputs;
  for (int exponent = -60; exponent <= 0; ++exponent)
    inputs.insert(inputs.end(), {std::ldexp(1.25, exponent), std::ldexp(-0.875, exponent)});
  for (const kernel::Function function : functions) {
    const Case run = [&](Workbench& bench) {
      const int64_t count = std::ssize(inputs);
      bench.launch(kernel::Activate{function, bench.matrix(1, count, inputs), bench.output(1, count)});
    };
    EXPECT_TRUE(matches_reference(run, {0, roundings.relative})) << static_cast<int>(function);
  }
}

TEST(Activate, SaturatesAndPropagatesWhatIsNotFinite) {
  for (const kernel::Function function : functions) {
    SCOPED_TRACE(static_cast<int>(function));
    EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
      const double huge = bench.dtype() == DType::f16 ? 65504 : 0x1p127;
      activate_both_ways(bench, function,
                         bench.matrix(1, 9, {-huge, -200, -17, -0.0, 0, 17, 200, huge, not_a_number}));
      bench.launch(kernel::Activate{function, bench.matrix(1, 2, {infinity, -infinity}), bench.output(1, 2)});
    }));
  }
}

TEST(Activate, HasTheRightDerivative) {
  for (const kernel::Function function : functions) {
    EXPECT_TRUE(matches_differences({
        .inputs = {{3, 19}},
        .forward =
            [&](Workbench& bench, const Views& inputs) {
              const View output = bench.output(3, 19);
              bench.launch(kernel::Activate{function, inputs[0], output});
              return output;
            },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              const View gradient = bench.output(3, 19);
              bench.launch(kernel::ActivateBackward{function, inputs[0], incoming, gradient});
              return Views{gradient};
            },
    }));
  }
}

}  // namespace
}  // namespace troupe::test
