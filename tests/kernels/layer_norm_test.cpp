#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr float layer_norm_epsilon = 0.01F;

Case layer_norm(int64_t tokens, int64_t width, bool residual, bool frozen, bool has_bias = true) {
  return [=](Workbench& bench) {
    const auto gradient = [&] { return frozen ? View{} : bench.random(1, width, 1, DType::f32); };
    const kernel::LayerNorm forward{.input = bench.random(tokens, width),
                                    .addend = residual ? bench.random(tokens, width) : View{},
                                    .sum = residual ? bench.output(tokens, width) : View{},
                                    .weight = bench.random(1, width),
                                    .bias = has_bias ? bench.random(1, width) : View{},
                                    .epsilon = layer_norm_epsilon,
                                    .output = bench.output(tokens, width)};
    bench.launch(forward);
    bench.launch(
        kernel::LayerNormBackward{.input = residual ? forward.sum : forward.input,
                                  .weight = forward.weight,
                                  .epsilon = layer_norm_epsilon,
                                  .output_gradient = bench.random(tokens, width, 0.25),
                                  .carried_gradient = residual ? bench.random(tokens, width) : View{},
                                  .input_gradient = bench.output(tokens, width),
                                  .weight_gradient = gradient(),
                                  .bias_gradient = has_bias ? gradient() : View{}});
  };
}

TEST(LayerNorm, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(layer_norm(301, 177, true, false)));
  EXPECT_TRUE(matches_in_every_type(layer_norm(301, 64, false, true)));
  EXPECT_TRUE(matches_in_every_type(layer_norm(301, 77, true, false, false)));
  for (const int64_t width : {1, 2}) EXPECT_TRUE(matches_in_every_type(layer_norm(9, width, true, false)));
  EXPECT_TRUE(always_matches_reference(
      [] { return layer_norm(any(0, 9), any(0, 70), any_flag(), any_flag(), any_flag()); }));
}

TEST(LayerNorm, GivesTheSameBitsFromOneOperandOrTwo) {
  const Case run = [](Workbench& bench) {
    const kernel::LayerNorm two{bench.random(9, 77), bench.random(9, 77), bench.output(9, 77),
                                bench.random(1, 77), bench.random(1, 77), layer_norm_epsilon,
                                bench.output(9, 77)};
    const kernel::LayerNorm one{
        two.sum, {}, {}, two.weight, two.bias, layer_norm_epsilon, bench.output(9, 77)};
    bench.launch(two);
    bench.launch(one);
    EXPECT_EQ(bench.read(one.output), bench.read(two.output));
  };
  for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
}

// The mean is exact here, and mean(x²) - mean(x)² would be noise.
TEST(LayerNorm, KeepsASmallVarianceUnderALargeOffset) {
  on_reference_and_backends([](Workbench& bench) {
    const View output = bench.output(1, 6);
    bench.launch(kernel::LayerNorm{.input = bench.matrix(1, 6, {30001, 29999, 30001, 30001, 29999, 29999}),
                                   .weight = bench.filled(1, 6, 2),
                                   .bias = bench.filled(1, 6, 1),
                                   .epsilon = 1e-12F,
                                   .output = output});
    EXPECT_TRUE(near(bench.read(output), {3, -1, 3, 3, -1, -1}));
  });
}

TEST(LayerNorm, PropagatesWhatIsNotFiniteWithinItsRow) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::LayerNorm{.input = bench.matrix(3, 2, {not_a_number, 1, 2, 3, 0, infinity}),
                                   .weight = bench.random(1, 2),
                                   .bias = bench.random(1, 2),
                                   .epsilon = layer_norm_epsilon,
                                   .output = bench.output(3, 2)});
  }));
}

TEST(LayerNorm, HasTheRightDerivative) {
  EXPECT_TRUE(matches_differences({
      .inputs = {{3, 19}, {1, 19}, {1, 19}},
      .forward =
          [](Workbench& bench, const Views& inputs) {
            const View output = bench.output(3, 19);
            bench.launch(
                kernel::LayerNorm{inputs[0], {}, {}, inputs[1], inputs[2], layer_norm_epsilon, output});
            return output;
          },
      .backward =
          [](Workbench& bench, const Views& inputs, View incoming) {
            Views gradients{bench.output(3, 19), bench.filled(1, 19, 0), bench.filled(1, 19, 0)};
            bench.launch(kernel::LayerNormBackward{inputs[0],
                                                   inputs[1],
                                                   layer_norm_epsilon,
                                                   incoming,
                                                   {},
                                                   gradients[0],
                                                   gradients[1],
                                                   gradients[2]});
            return gradients;
          },
  }));
}

}  // namespace
}  // namespace troupe::test
