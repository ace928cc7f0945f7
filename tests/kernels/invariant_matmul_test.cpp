// The CPU's batch-invariant matmuls, at sizes that take several tiles, chunks of the depth and threads.
#include "tests/kernels/company.hpp"

namespace troupe::test {
namespace {

TEST(InvariantMatmul, MatchesItsReference) {
  const BatchInvariant mode;
  const auto draw = []() -> Case {
    const int64_t m = any(0, 3) == 0 ? any(90, 110) : any(0, 14);
    const int64_t n = 8 * any(1, 18);
    const int64_t k = 8 * any(1, 90);
    const int64_t excess = any(-7, 0);  // Packed rows are whole groups.
    const int64_t way = any(0, 2);
    return [=, transposed = any_flag(), is_packed = any_flag()](Workbench& bench) {
      const int64_t cols = is_packed && !transposed ? n : n + excess;
      const int64_t depth = is_packed && transposed ? k : k + excess;
      const double size = 1 / std::sqrt(depth);
      const Shape stored = transposed ? Shape{cols, depth} : Shape{depth, cols};
      const View input = bench.random(m, depth);
      const View output = way == 0 ? bench.random(m, cols) : bench.output(m, cols);
      const View bias = way == 1 ? bench.random(1, cols) : View{};
      const float scale = way == 2 ? 0.3F : 1;
      const kernel::PackedFormat format{kernel::Codes::nf4, false, static_cast<int32_t>(stored.cols), 8};
      if (is_packed)
        return bench.launch(kernel::PackedMatmul{input, format, bench.packed(format, stored.rows, size),
                                                 transposed, output, bias, way == 0, scale});
      bench.launch(kernel::Matmul{input, false, bench.random(stored.rows, stored.cols, size), transposed,
                                  output, bias, way == 0, scale});
    };
  };
  EXPECT_TRUE(always_matches_reference(draw));
}

TEST(InvariantMatmul, HasTheSameBitsForAnyTilesAndThreads) {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    const DType dtype = seed % 3 == 0 ? DType::f32 : DType::bf16;
    const bool transposed = seed < 2;
    const Company company(seed, 1 + 2 * seed, 250);
    EXPECT_TRUE(ignores_company(linear_layer(150, 640 - seed % 2, transposed), company, dtype)) << seed;
    EXPECT_TRUE(ignores_company(linear_layer(1030, 1 + 5 * seed, transposed), company, dtype)) << seed;
    EXPECT_TRUE(ignores_company(linear_layer(1 + 5 * seed, 2200, transposed), company, dtype)) << seed;
    EXPECT_TRUE(ignores_company(packed_layer(136, 600, transposed), company, dtype)) << seed;
  }
}

TEST(InvariantMatmul, GivesAnAdapterTheSameGradientsAtAnyAddress) {
  uint32_t seed = 0;
  for (const int64_t rank : {1, 2, 7, 32}) {
    for (const int64_t tokens : {1, 37, 300}) {
      for (const DType dtype : {DType::f32, DType::bf16})
        EXPECT_TRUE(ignores_company(adapter_gradients(131, rank), Company(++seed, tokens, 9), dtype)) << seed;
    }
  }
}

}  // namespace
}  // namespace troupe::test
