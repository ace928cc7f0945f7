#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr float split_norm_epsilon = 0.01F;

Case row_dot(int64_t tokens, int64_t width, bool weighted, bool in_f32) {
  return [=](Workbench& bench) {
    bench.launch(kernel::RowDot{bench.random(tokens, width), bench.random(tokens, width, 0.25),
                                weighted ? bench.random(1, width) : View{},
                                bench.output(tokens, 1, in_f32 ? DType::f32 : bench.dtype())});
  };
}

TEST(RowDot, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(row_dot(301, 177, true, true)));
  EXPECT_TRUE(matches_in_every_type(row_dot(5, 1100, false, false)));
  EXPECT_TRUE(
      always_matches_reference([] { return row_dot(any(0, 9), any(1, 70), any_flag(), any_flag()); }));
}

// RowDot on each part of the columns, summed as the ranks would.
View summed_row_dot(Workbench& bench, Partition parts, View a, View b, View weight = {}) {
  const View sums = bench.filled(a.rows, 1, 0, DType::f32);
  for (int64_t part = 0; part < parts.parts; ++part) {
    const Range cols = parts[part];
    const View own = bench.output(a.rows, 1, DType::f32);
    bench.launch(kernel::RowDot{a.col_range(cols), b.col_range(cols),
                                weight.present() ? weight.col_range(cols) : View{}, own});
    bench.launch(kernel::Add{own, sums});
  }
  return sums;
}

// Runs each part of an RMS norm and of its derivative as its rank would.
void run_in_parts(Workbench& bench, const kernel::RmsNormBackward& whole, View output, int64_t count) {
  const Partition parts{whole.input.cols, count};
  const View squares = summed_row_dot(bench, parts, whole.input, whole.input);
  const View dots = summed_row_dot(bench, parts, whole.input, whole.output_gradient, whole.weight);
  for (int64_t part = 0; part < count; ++part) {
    const auto own = [&](View view) { return view.present() ? view.col_range(parts[part]) : View{}; };
    kernel::SplitRmsNorm forward{own(whole.input), own(whole.weight), squares,
                                 whole.input.cols, whole.epsilon,     own(output)};
    bench.launch(forward);
    forward.output = {};
    bench.launch(kernel::SplitRmsNormBackward{forward, own(whole.output_gradient), dots,
                                              own(whole.input_gradient), own(whole.weight_gradient)});
  }
}

kernel::RmsNormBackward whole_norm(Workbench& bench, int64_t tokens, int64_t width, bool frozen) {
  return {.input = bench.random(tokens, width),
          .weight = bench.random(1, width),
          .epsilon = split_norm_epsilon,
          .output_gradient = bench.random(tokens, width, 0.25),
          .input_gradient = bench.output(tokens, width),
          .weight_gradient = frozen ? View{} : bench.filled(1, width, 0.5, DType::f32)};
}

Case split_norm(int64_t tokens, int64_t width, int64_t parts, bool frozen) {
  return [=](Workbench& bench) {
    const kernel::RmsNormBackward whole = whole_norm(bench, tokens, width, frozen);
    run_in_parts(bench, whole, bench.output(tokens, width), parts);
  };
}

TEST(SplitRmsNorm, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(split_norm(301, 177, 2, false)));
  EXPECT_TRUE(matches_in_every_type(split_norm(5, 2200, 2, true)));
  EXPECT_TRUE(always_matches_reference([] {
    const int64_t parts = any(1, 4);
    return split_norm(any(0, 9), parts + any(0, 70), parts, any_flag());
  }));
}

TEST(SplitRmsNorm, GivesWhatOneNormOfTheWholeRowsGives) {
  on_reference_and_backends([](Workbench& bench) {
    const kernel::RmsNormBackward split = whole_norm(bench, 7, 50, false);
    const View output = bench.output(7, 50);
    run_in_parts(bench, split, output, 3);

    const kernel::RmsNorm forward{split.input, {}, {}, split.weight, split.epsilon, bench.output(7, 50)};
    kernel::RmsNormBackward backward = split;
    backward.input_gradient = bench.output(7, 50);
    backward.weight_gradient = bench.filled(1, 50, 0.5, DType::f32);
    bench.launch(forward);
    bench.launch(backward);
    EXPECT_TRUE(near(bench.read(output), bench.read(forward.output)));
    EXPECT_TRUE(near(bench.read(split.input_gradient), bench.read(backward.input_gradient)));
    EXPECT_TRUE(near(bench.read(split.weight_gradient), bench.read(backward.weight_gradient)));
  });
}

}  // namespace
}  // namespace troupe::test
