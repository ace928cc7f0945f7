#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr float epsilon = 0.01F;

Case norm(int64_t tokens, int64_t runs, int64_t width, bool residual) {
  return [=](Workbench& bench) {
    const int64_t cols = runs * width;
    const kernel::RmsNorm forward{.input = bench.random(tokens, cols),
                                  .addend = residual ? bench.random(tokens, cols) : View{},
                                  .sum = residual ? bench.output(tokens, cols) : View{},
                                  .weight = bench.random(1, width),
                                  .epsilon = epsilon,
                                  .output = bench.output(tokens, cols)};
    bench.launch(forward);
    bench.launch(kernel::RmsNormBackward{.input = residual ? forward.sum : forward.input,
                                         .weight = forward.weight,
                                         .epsilon = epsilon,
                                         .output_gradient = bench.random(tokens, cols, 0.25),
                                         .carried_gradient = residual ? bench.random(tokens, cols) : View{},
                                         .input_gradient = bench.output(tokens, cols),
                                         .weight_gradient = bench.random(1, width, 1, DType::f32)});
  };
}

TEST(RmsNorm, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(norm(301, 1, 177, true)));
  EXPECT_TRUE(matches_in_every_type(norm(201, 3, 64, false)));
  EXPECT_TRUE(always_matches_reference([] { return norm(any(0, 9), any(0, 3), any(1, 70), any_flag()); }));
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
            bench.launch(kernel::RmsNorm{
                .input = inputs[0], .weight = inputs[1], .epsilon = epsilon, .output = output});
            return output;
          },
      .backward =
          [](Workbench& bench, const Views& inputs, View incoming) {
            Views gradients{bench.output(3, 38), bench.filled(1, 19, 0)};
            bench.launch(kernel::RmsNormBackward{
                inputs[0], inputs[1], epsilon, incoming, {}, gradients[0], gradients[1]});
            return gradients;
          },
  }));
}

Case rope(int64_t tokens, int64_t heads, int64_t half, bool inverse) {
  return [=](Workbench& bench) {
    const View angles = bench.output(tokens, 2 * half, DType::f32);
    bench.launch(kernel::RopeAngles{bench.random_indices(tokens, {0, 1 << 20}),
                                    bench.random(1, half, 1, DType::f32), 1.25F, angles});
    bench.launch(kernel::Rope{bench.random(tokens, heads * 2 * half), angles, inverse});
  };
}

TEST(Rope, MatchesItsReferenceAtDistantPositions) {
  EXPECT_TRUE(matches_in_every_type(rope(301, 3, 32, false)));
  EXPECT_TRUE(always_matches_reference([] { return rope(any(0, 9), any(0, 3), any(1, 40), any_flag()); }));
}

TEST(Rope, IsDifferentiatedByItsInverse) {
  const auto rotated = [](Workbench& bench, View heads, bool inverse) {
    const View angles = bench.output(3, 6);
    bench.launch(
        kernel::RopeAngles{bench.indices({0, 1, 7}), bench.matrix(1, 3, {1, 0.5, 0.125}), 1.25F, angles});
    bench.launch(kernel::Rope{heads, angles, inverse});
    return heads;
  };
  EXPECT_TRUE(matches_differences({
      .inputs = {{3, 12}},
      .forward = [&](Workbench& bench, const Views& inputs) { return rotated(bench, inputs[0], false); },
      .backward = [&](Workbench& bench, const Views& /*inputs*/,
                      View incoming) { return Views{rotated(bench, incoming, true)}; },
  }));
}

void gate_both_ways(Workbench& bench, View gate_up) {
  const int64_t width = gate_up.cols / 2;
  bench.launch(kernel::SwiGlu{gate_up, bench.output(gate_up.rows, width)});
  bench.launch(kernel::SwiGluBackward{gate_up, bench.random(gate_up.rows, width),
                                      bench.output(gate_up.rows, gate_up.cols)});
}

Case swiglu(int64_t tokens, int64_t width) {
  return [=](Workbench& bench) { gate_both_ways(bench, bench.random(tokens, 2 * width, 6)); };
}

TEST(SwiGlu, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(swiglu(201, 99)));
  EXPECT_TRUE(always_matches_reference([] { return swiglu(any(0, 9), any(0, 70)); }));
}

TEST(SwiGlu, SaturatesAndPropagatesWhatIsNotFinite) {
  for (const double gate :
       {-0x1p100, -200.0, -88.5, 0.0, 88.5, 200.0, 0x1p100, infinity, -infinity, not_a_number})
    EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
      gate_both_ways(bench, bench.matrix(1, 2, {gate, 0.5}));
    })) << gate;
}

TEST(SwiGlu, HasTheRightDerivative) {
  EXPECT_TRUE(matches_differences({
      .inputs = {{3, 38}},
      .forward =
          [](Workbench& bench, const Views& inputs) {
            const View output = bench.output(3, 19);
            bench.launch(kernel::SwiGlu{inputs[0], output});
            return output;
          },
      .backward =
          [](Workbench& bench, const Views& inputs, View incoming) {
            const View gradient = bench.output(3, 38);
            bench.launch(kernel::SwiGluBackward{inputs[0], incoming, gradient});
            return Views{gradient};
          },
  }));
}

}  // namespace
}  // namespace troupe::test
