// A converting Copy against the scalar conversions, with no tolerance.
#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

float value_of(int bits, DType half) {
  return (half == DType::bf16 ? from_bf16 : from_f16)(static_cast<uint16_t>(bits));
}

// Zero's sign counts, and a NaN's payload does not.
bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

void expect_scalar_results(const Values& values, DType from, DType to) {
  SCOPED_TRACE(testing::Message() << name_of(from) << " to " << name_of(to));
  for_each_backend([&](const Backend& backend) {
    Workbench bench(&backend);
    const View output = bench.filled(1, std::ssize(values), 3, to);
    bench.launch(kernel::Copy{bench.matrix(1, output.cols, values, from), output});
    const Values actual = bench.read(output);
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_TRUE(same(actual[i], rounded(values[i], to)))
          << std::hexfloat << values[i] << " became " << actual[i];
  });
}

TEST(Conversion, MatchesTheScalarOneForEvery16BitValue) {
  for (const DType from : half_types) {
    Values values;
    for (int bits = 0; bits <= 0xffff; ++bits) values.push_back(value_of(bits, from));
    for (const DType to : float_types) expect_scalar_results(values, from, to);
    expect_scalar_results(values, DType::f32, from);
  }
}

// Every tie from zero to the one that overflows, and the f32 on each side of it. Signs alternate in pairs, so
// each meets ties that round up and ties that round down.
TEST(Conversion, MatchesTheScalarOneAroundTies) {
  for (const DType half : half_types) {
    Values values;
    double step = 0;
    for (int bits = 0; std::isfinite(value_of(bits, half)); ++bits) {
      const double below = value_of(bits, half);
      if (const double above = value_of(bits + 1, half); std::isfinite(above)) step = above - below;
      const auto tie = static_cast<float>((below + step / 2) * (bits % 4 < 2 ? 1 : -1));
      values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
    }
    expect_scalar_results(values, DType::f32, half);
  }
}

// Rounding these as numbers would give a zero or an infinity.
TEST(Conversion, KeepsANanWhateverItsPayload) {
  const std::array<uint32_t, 4> nans{0x7fffffff, 0xffffffff, 0x7f800001, 0xff800001};
  for_each_backend([&](const Backend& backend) {
    for (const DType half : half_types) {
      Workbench bench(&backend, 1, half);
      const View output = bench.filled(1, 4, 0);
      bench.launch(kernel::Copy{View::vector(bench.object(nans), DType::f32, 4), output});
      for (const double value : bench.read(output)) EXPECT_TRUE(std::isnan(value)) << name_of(half);
    }
  });
}

TEST(Conversion, TakesAnyShapeAndStride) {
  EXPECT_TRUE(always_matches_reference(
      [] {
        return [rows = any(0, 9), cols = any(0, 70)](Workbench& bench) {
          const View input = bench.random(rows, cols);
          for (const DType to : float_types) bench.launch(kernel::Copy{input, bench.output(rows, cols, to)});
        };
      },
      {0, 0}));
}

}  // namespace
}  // namespace troupe::test
