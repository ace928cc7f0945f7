#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

enum class Start { overwrite, bias, accumulate };

Case product(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b, Start start,
             std::optional<DType> c_type = {}) {
  return [=](Workbench& bench) {
    const double scale = 1 / std::sqrt(k + 1);
    bench.launch(kernel::Matmul{
        .a = transpose_a ? bench.random(k, m) : bench.random(m, k),
        .transpose_a = transpose_a,
        .b = transpose_b ? bench.random(n, k, scale) : bench.random(k, n, scale),
        .transpose_b = transpose_b,
        .c = start == Start::accumulate ? bench.random(m, n, 1, c_type) : bench.output(m, n, c_type),
        .bias = start == Start::bias ? bench.random(1, n) : View{},
        .accumulate = start == Start::accumulate});
  };
}

void expect_layer_forms_match(int64_t m, int64_t n, int64_t k) {
  SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k);
  EXPECT_TRUE(matches_in_every_type(product(m, n, k, false, true, Start::bias)));
  EXPECT_TRUE(matches_in_every_type(product(m, n, k, false, false, Start::overwrite)));
  // Tensor cores truncate as they accumulate, so their error in f32 grows in step with the depth.
  const Case gradient = product(m, n, k, true, false, Start::accumulate, DType::f32);
  const double on_tensor_cores = Tolerance{}.absolute * std::max(1.0, static_cast<double>(k) / 2048);
  EXPECT_TRUE(matches_reference(gradient));
  for (const DType dtype : {DType::bf16, DType::f16})
    EXPECT_TRUE(matches_reference(gradient, {on_tensor_cores, on_tensor_cores}, 1, Members::all, dtype));
}

TEST(Matmul, MatchesItsReferenceInEveryForm) {
  EXPECT_TRUE(always_matches_reference([] {
    return product(any(0, 40), any(0, 70), any(0, 50), any_flag(), any_flag(), static_cast<Start>(any(0, 2)),
                   any_flag() ? std::optional(DType::f32) : std::nullopt);
  }));
}

// The three forms of LoRA's A matrices: the weight is cut by rows, and the values by columns.
TEST(Matmul, TakesABatchAndAScale) {
  EXPECT_TRUE(always_matches_reference([]() -> Case {
    return [maps = any(1, 3), tokens = any(0, 20), width = any(1, 20), rank = any(1, 9),
            accumulate = any_flag()](Workbench& bench) {
      const View weight = bench.random(maps * rank, width, 0.3);
      const auto wide = [&](View view) { return view.col_range({0, width}); };
      const auto narrow = [&](View view) { return view.col_range({0, rank}); };
      const View first = weight.row_range({0, rank});
      const int64_t step = rank * weight.stride;
      bench.launch(kernel::Matmul{wide(bench.random(tokens, maps * width)),
                                  false,
                                  first,
                                  true,
                                  narrow(bench.output(tokens, maps * rank)),
                                  {},
                                  false,
                                  -0.7F,
                                  {maps, width, step, rank}});
      bench.launch(kernel::Matmul{narrow(bench.random(tokens, maps * rank)),
                                  false,
                                  first,
                                  false,
                                  wide(bench.random(tokens, maps * width)),
                                  {},
                                  accumulate,
                                  1,
                                  {maps, rank, step, width}});
      const View gradient = bench.random(maps * rank, width, 1, DType::f32);
      bench.launch(kernel::Matmul{narrow(bench.random(tokens, maps * rank)),
                                  true,
                                  wide(bench.random(tokens, maps * width)),
                                  false,
                                  gradient.row_range({0, rank}),
                                  {},
                                  accumulate,
                                  1,
                                  {maps, rank, width, rank * gradient.stride}});
    };
  }));
}

TEST(Matmul, ScalesEverySliceOfALongDepth) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::Matmul{.a = bench.random(19, 9001),
                                .b = bench.random(9001, 21, 0.01),
                                .c = bench.output(19, 21),
                                .scale = 0.3F});
  }));
}

TEST(FlagNonFinite, FindsAnyOneElementAndPassesOverLargeOnes) {
  for (const DType dtype : float_types) {
    on_reference_and_backends(
        [](Workbench& bench) {
          for (const double value : {60000.0, not_a_number, -infinity}) {
            for (const int64_t place : {0, 4000, 301 * 27 - 1}) {
              Values values(301 * 27, 60000);
              values[place] = value;
              const View flag = bench.filled(1, 1, 5, DType::f64);
              bench.launch(kernel::FlagNonFinite{bench.matrix(301, 27, values), flag});
              EXPECT_TRUE(near(bench.read(flag), {std::isfinite(value) ? 5 : not_a_number}));
            }
          }
        },
        dtype);
  }
}

TEST(Matmul, TakesEmptySides) {
  expect_layer_forms_match(0, 5, 3);
  expect_layer_forms_match(5, 0, 3);
  expect_layer_forms_match(5, 3, 0);
}

TEST(Matmul, MatchesItsReferenceAcrossTiles) {
  expect_layer_forms_match(131, 135, 133);
  expect_layer_forms_match(1, 701, 203);
  expect_layer_forms_match(19, 21, 9001);
  // These are slow, and both half types are cut into the same tiles, so each takes one.
  for (const DType dtype : {DType::f32, DType::bf16})
    EXPECT_TRUE(
        matches_reference(product(643, 645, 6, false, true, Start::bias), {}, 1, Members::all, dtype));
  for (const DType dtype : {DType::f32, DType::f16})
    EXPECT_TRUE(matches_reference(product(3, 650, 2100, false, false, Start::accumulate), {}, 1, Members::all,
                                  dtype));
}

TEST(Matmul, MatchesItsReferenceInChunksOfDepthAndWithLongStrides) {
  EXPECT_TRUE(matches_in_every_type(product(99, 101, 601, true, true, Start::overwrite)));
  EXPECT_TRUE(matches_in_every_type(product(5, 97, 4101, false, false, Start::bias)));
  EXPECT_TRUE(matches_in_every_type(product(97, 1031, 7, false, false, Start::accumulate)));
}

// Sides that end in every part of a patch, with more than one block of b and chunk of the depth.
TEST(Matmul, MatchesItsReferenceInBlocks) {
  for (int64_t rest = 0; rest < 6; ++rest) {
    EXPECT_TRUE(matches_reference(product(96 + rest, 195 + 3 * rest, 590 + rest, rest % 2 == 0, rest % 3 == 0,
                                          static_cast<Start>(rest / 2)),
                                  {}, 1, Members::all, rest < 4 ? DType::f32 : DType::bf16))
        << rest;
  }
  EXPECT_TRUE(matches_reference(product(1541, 97, 17, true, false, Start::accumulate)));
}

// The terms that cancel are far apart, and a half type between them would lose all the others.
TEST(Matmul, MatchesItsReferenceWithFewRowsAndATransposedB) {
  EXPECT_TRUE(always_matches_reference([] {
    return product(any(1, 20), any(1, 11), 128 + any(0, 70), false, true, static_cast<Start>(any(0, 2)),
                   any_flag() ? std::optional(DType::f32) : std::nullopt);
  }));
  EXPECT_TRUE(matches_in_every_type(product(64, 7, 1600, false, true, Start::accumulate)));
  EXPECT_TRUE(matches_in_every_type(product(2, 261, 801, false, true, Start::bias)));
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::Matmul{
        bench.random(5, 160), false, bench.random(9, 160, 0.1), true, bench.output(5, 9), {}, false, 0.3F});
  }));
}

TEST(Matmul, RoundsOnlyTheWholeSum) {
  for (const int64_t depth : {600, 9000}) {
    const Case run = [&](Workbench& bench) {
      Values a(depth, 0);
      a.front() = 4096;
      a[1] = a[depth / 2] = 1;
      a.back() = -4096;
      const View c = bench.filled(1, 17, 1);
      bench.launch(kernel::Matmul{
          .a = bench.matrix(1, depth, a), .b = bench.filled(depth, 17, 1), .c = c, .accumulate = true});
      EXPECT_EQ(bench.read(c), Values(17, 3));
    };
    for (const DType dtype : half_types) on_reference_and_backends(run, dtype);
  }
}

TEST(Matmul, OverflowsF16AndKeepsItsSubnormals) {
  for_each_backend([](const Backend& backend) {
    Workbench bench(&backend, 1, DType::f16);
    const View a = bench.matrix(3, 1, {0x1p-24, 40000, -40000});
    for (const DType dtype : {DType::f16, DType::f32}) {
      const View c = bench.output(3, 1, dtype);
      bench.launch(kernel::Matmul{.a = a, .b = bench.filled(1, 1, 3), .c = c});
      const double large = dtype == DType::f16 ? infinity : 120000;
      EXPECT_EQ(bench.read(c), (Values{0x3p-24, large, -large}));
    }
  });
}

TEST(Matmul, PropagatesWhatIsNotFiniteEvenThroughZeros) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::Matmul{.a = bench.matrix(3, 2, {not_a_number, 1, 0, 0, 1, 2}),
                                .b = bench.matrix(2, 3, {0, 1, infinity, 1, 2, 3}),
                                .c = bench.output(3, 3)});
  }));
}

TEST(Matmul, FormsDifferentiateALinearLayer) {
  EXPECT_TRUE(matches_differences({
      .inputs = {{5, 7}, {3, 7}, {1, 3}},
      .forward =
          [](Workbench& bench, const Views& inputs) {
            const View output = bench.output(5, 3);
            bench.launch(kernel::Matmul{
                .a = inputs[0], .b = inputs[1], .transpose_b = true, .c = output, .bias = inputs[2]});
            return output;
          },
      .backward =
          [](Workbench& bench, const Views& inputs, View incoming) {
            Views gradients{bench.output(5, 7), bench.filled(3, 7, 0), bench.filled(1, 3, 0)};
            bench.launch(kernel::Matmul{.a = incoming, .b = inputs[1], .c = gradients[0]});
            bench.launch(kernel::Matmul{
                .a = incoming, .transpose_a = true, .b = inputs[0], .c = gradients[1], .accumulate = true});
            bench.launch(kernel::ColumnSum{incoming, gradients[2]});
            return gradients;
          },
  }));
}

TEST(ColumnSum, MatchesItsReference) {
  for (const Shape shape : {Shape{0, 5}, {4, 0}, {1, 1}, {7, 33}, {1201, 67}, {3, 20001}}) {
    EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
      bench.launch(kernel::ColumnSum{bench.random(shape.rows, shape.cols, 0.1),
                                     bench.random(1, shape.cols, 1, DType::f32)});
    }));
  }
}

TEST(AddAndCopy, MatchTheirReferencesToTheLastPlace) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Shape shape : {Shape{0, 5}, {4, 0}, {1, 1}, {7, 33}, {601, 35}, {1, 66001}}) {
      const Case run = [&](Workbench& bench) {
        const View input = bench.random(shape.rows, shape.cols, 1, dtype);
        bench.launch(kernel::Add{input, bench.random(shape.rows, shape.cols, 1, dtype)});
        bench.launch(kernel::Copy{input, bench.filled(shape.rows, shape.cols, not_a_number, dtype)});
      };
      EXPECT_TRUE(matches_reference(run, {0, dtype == DType::f32 ? 0x1p-24 : 0}));
    }
  }
}

// Some indices fall on each side of this part of the table.
Case lookup(int64_t count, int64_t cols, Range part, int64_t ignored) {
  return [=](Workbench& bench) {
    const View indices = bench.random_indices(count, {-1, part.end + 2});
    bench.launch(
        kernel::GatherRows{bench.random(part.size(), cols), part.begin, indices, bench.output(count, cols)});
    bench.launch(kernel::ScatterRows{bench.random(count, cols), indices, ignored,
                                     bench.random(part.size(), cols, 1, DType::f32), part.begin});
  };
}

TEST(GatherAndScatter, MatchTheirReferences) {
  EXPECT_TRUE(matches_in_every_type(lookup(900, 71, {5, 42}, 9)));
  EXPECT_TRUE(always_matches_reference([] {
    return lookup(any(0, 30), any(0, 40), Range{0, any(0, 9)}.shifted(any(0, 4)), any(-1, 6));
  }));
}

TEST(ScatterRows, AddsDistinctRowsToATableOfItsInputsType) {
  constexpr int64_t count = 301;
  Values indices;
  for (int64_t i = 0; i < count; ++i) indices.push_back(static_cast<double>(i * 7 % 311));
  EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
    bench.launch(
        kernel::ScatterRows{bench.random(count, 71), bench.indices(indices), 14, bench.random(290, 71), 5});
  }));
}

TEST(ScatterRows, AddsInTheOrderOfItsInput) {
  for_each_backend([](const Backend& backend) {
    Workbench bench(&backend);
    const View table = bench.filled(1, 1, 0);
    bench.launch(kernel::ScatterRows{.input = bench.matrix(4, 1, {1, 0x1p30, -0x1p30, 2}),
                                     .indices = bench.indices({0, 0, 0, 0}),
                                     .table = table});
    EXPECT_EQ(bench.read(table), Values{2});
  });
}

TEST(ScatterRows, DifferentiatesGatherRows) {
  const Values ids{3, 0, 3, 9, 5, 2};
  EXPECT_TRUE(matches_differences({
      .inputs = {{4, 5}},
      .forward =
          [&](Workbench& bench, const Views& inputs) {
            const View output = bench.output(6, 5);
            bench.launch(kernel::GatherRows{inputs[0], 2, bench.indices(ids), output});
            return output;
          },
      .backward =
          [&](Workbench& bench, const Views& /*inputs*/, View incoming) {
            const View table = bench.filled(4, 5, 0);
            bench.launch(kernel::ScatterRows{
                .input = incoming, .indices = bench.indices(ids), .table = table, .first = 2});
            return Views{table};
          },
  }));
}

}  // namespace
}  // namespace troupe::test
