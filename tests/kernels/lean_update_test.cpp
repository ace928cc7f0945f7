#include <rapidcheck.h>

#include <cmath>
#include <numeric>

#include "kernels/moment_codes.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::Segment;

constexpr int64_t most_codes = 68 << 10;
using CodeBytes = std::array<uint8_t, most_codes>;

struct BoxShape {
  int64_t rows = 0;
  int64_t width = 0;
  int64_t gap = 0;
  int32_t block_bits = 0;
};

// Boxes that follow each other in a unit, of which a call takes the elements from `first` on.
struct Boxes {
  Boxes(const std::vector<BoxShape>& shapes, int64_t first) {
    int64_t end = 0;
    for (const auto& [rows, width, gap, block_bits] : shapes) {
      // As a unit's padding does, this keeps blocks at multiples of their size.
      if (count > 0 && block_bits != table.at(count - 1).block_bits) end = round_up(end, 64);
      if (count > 0) table.at(count - 1).elements.end = end;
      table.at(count) = {{end, end + rows * width},    1000 * count + gap, width, gap,
                         static_cast<uint32_t>(count), block_bits};
      end = table.at(count++).elements.end;
    }
    elements = {std::min(first, end / 64 * 64), end};
    for (Segment& segment : std::span(table).first(count)) {
      const Range own = segment.elements.within(elements);
      const int64_t skipped = own.begin - segment.elements.begin;
      int64_t& moments = segment.block_bits == 0 ? plain : codes;
      segment.first_moment = moments - skipped;
      segment.first_scale = scales - (skipped >> segment.block_bits);
      moments += own.size();
      if (segment.block_bits > 0) scales += own.size() >> segment.block_bits;
    }
  }

  kernel::Segments on(Workbench& bench) const { return {bench.object(table)->data(), count, elements.begin}; }

  std::array<Segment, 8> table{};
  int64_t count = 0;
  Range elements;
  int64_t plain = 0;
  int64_t codes = 0;
  int64_t scales = 0;
};

Boxes any_boxes() {
  std::vector<BoxShape> shapes(any(1, 6));
  for (BoxShape& shape : shapes) {
    const auto bits = static_cast<int32_t>(any_flag() ? 0 : any(3, 6));
    shape = {any(1, 5), any(1, bits == 0 ? 40 : 3) << bits, any_flag() ? 0 : any(1, 100), bits};
  }
  return {shapes, 64 * any(0, 2)};
}

// Several tasks, of which one starts inside a box that is cut from wider rows.
Boxes large_boxes() {
  return {{{3, 67, 0, 0},
           {5, 1, 9, 0},
           {340, 192, 64, 6},
           {9, 24, 8, 3},
           {7, 96, 0, 5},
           {4, 48, 0, 4},
           {11, 131, 2, 0}},
          128};
}

View codes_on(Workbench& bench, const CodeBytes& codes, int64_t count) {
  return View::vector(bench.object(codes), DType::u8, count);
}

Values codes_of(Workbench& bench, const kernel::Moment& moment) {
  const CodeBytes codes = bench.read_object(moment.codes.as<CodeBytes>());
  return {codes.begin(), codes.begin() + moment.codes.cols};
}

kernel::Moment any_moment(Workbench& bench, const Boxes& boxes, DType dtype, bool is_signed) {
  const auto row = [&](int64_t size, DType type) {
    Values values = bench.draw(size);
    for (double& value : values) value = is_signed ? value : std::abs(value);
    return bench.matrix(1, size, values, type);
  };
  CodeBytes codes{};
  std::ranges::transform(bench.draw(boxes.codes, 127.9), codes.begin(),
                         [](double value) { return static_cast<uint8_t>(value + 128); });
  return {row(boxes.plain, dtype), codes_on(bench, codes, boxes.codes), row(boxes.scales, DType::f32)};
}

// A bf16 bench has pure bf16, and an f16 one masters with working weights.
struct LeanCase {
  Boxes boxes;
  bool adamw = true;
  Range decayed;
  DType dtype = DType::f32;
  uint32_t seed = 1;
};

// A result, and how far it may lie from the reference's where a rounding falls on the other side.
struct LeanResult {
  Values values;
  Tolerance one_step;
};

// A skipped step, and then a clipped one.
std::vector<LeanResult> lean_results(const LeanCase& shape, const Backend* backend) {
  Workbench bench(backend, shape.seed, shape.dtype);
  const int64_t size = shape.boxes.elements.size();
  const DType dtype = shape.dtype == DType::bf16 ? DType::bf16 : DType::f32;
  kernel::LeanUpdate call{.target = {nullptr, bench.random(1, size, 1, dtype),
                                     bench.random(1, size, 1, dtype), shape.decayed, 0.3},
                          .segments = shape.boxes.on(bench),
                          .key = static_cast<int32_t>(shape.seed),
                          .beta1 = 0.9,
                          .beta2 = 0.99,
                          .epsilon = 1e-3};
  if (shape.dtype == DType::f16) call.target.working = bench.output(1, size);
  if (shape.adamw) {
    call.first = any_moment(bench, shape.boxes, dtype, true);
    call.second = any_moment(bench, shape.boxes, dtype, false);
  }
  for (const int64_t skip : {1, 0}) {
    call.target.state = bench.object(kernel::UpdateState{3, skip, 0.5, 0.125, 0.271, 0.03});
    bench.launch(call);
  }
  for (const View& matrix : bench.matrices()) EXPECT_TRUE(bench.guards_intact(matrix));

  const Tolerance stored = dtype == DType::bf16 ? Tolerance{1e-6, 0x1p-7} : Tolerance{};
  std::vector<LeanResult> results{{bench.read(call.target.weights), stored}};
  if (call.target.working.present()) {
    EXPECT_TRUE(near(bench.read(call.target.working), results[0].values, {1e-7, 0x1p-11}));
  }
  if (!shape.adamw) return results;
  for (const kernel::Moment& moment : {call.first, call.second}) {
    results.push_back({bench.read(moment.plain), stored});
    results.push_back({codes_of(bench, moment), {1, 0}});
    results.push_back({bench.read(moment.scales), {}});
  }
  return results;
}

// The reference computes in f64, so now and then it rounds to the other neighbour.
testing::AssertionResult nearly_all_equal(const LeanResult& actual, const Values& expected) {
  if (testing::AssertionResult result = near(actual.values, expected, actual.one_step); !result)
    return result;
  size_t others = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    others += std::abs(actual.values[i] - expected[i]) > 1e-5 * (1 + std::abs(expected[i])) ? 1 : 0;
  return testing::AssertionResult(others <= 2 + expected.size() / 500)
         << others << " of " << expected.size() << " differ";
}

testing::AssertionResult matches_lean_reference(const LeanCase& shape, Members members) {
  const std::vector<LeanResult> expected = lean_results(shape, nullptr);
  testing::AssertionResult result = testing::AssertionSuccess();
  const auto check = [&](std::span<const Backend> family) {
    std::vector<LeanResult> first;
    for (const Backend& backend : family) {
      const std::vector<LeanResult> actual = lean_results(shape, &backend);
      for (size_t i = 0; i < actual.size() && result; ++i) {
        result = first.empty() ? nearly_all_equal(actual[i], expected[i].values)
                               : near(actual[i].values, first[i].values, {0, 0});
        if (!result)
          result << " in result " << i << " of " << backend.name << ", in " << name_of(shape.dtype);
      }
      if (first.empty()) first = actual;
    }
  };
  for_each_family(check, members);
  return result;
}

double mean_in(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

TEST(LeanUpdate, MatchesItsReference) {
  for (const DType dtype : float_types)
    EXPECT_TRUE(matches_lean_reference({large_boxes(), true, {192, 50048}, dtype}, Members::all));
  EXPECT_TRUE(matches_lean_reference({large_boxes(), false, {192, 50048}, DType::bf16}, Members::all));
  EXPECT_TRUE(rc::check([] {
    const LeanCase shape{any_boxes(), any(0, 3) > 0, Range{0, any(0, 9)}.shifted(any(-1, 3)).scaled(64),
                         *rc::gen::elementOf(float_types), static_cast<uint32_t>(any(1, 1000))};
    const testing::AssertionResult result = matches_lean_reference(shape, Members::first);
    if (!result) RC_FAIL(result.message());
  }));
}

// With betas of 0 the moments become the gradient and its square, and with betas of 1 they stay as they are.
TEST(LeanUpdate, TakesTheNearestCodesKeepsSecondMomentsAboveZeroAndEncodesADecodedBlockAsItWas) {
  constexpr int64_t size = 8192;
  const Boxes boxes({{size / 64, 64, 0, 6}}, 0);
  on_reference_and_backends([&](Workbench& bench) {
    Values gradient = bench.draw(size);
    for (double& value : gradient)
      value = static_cast<float>(std::copysign(std::pow(10, -8 * std::abs(value)), value));
    std::fill_n(gradient.begin(), 65, 0);
    std::fill_n(gradient.begin() + 128, 64, 1e-35F);
    gradient[200] = -2;
    gradient[201] = 2;
    const auto zeros = [&] {
      return kernel::Moment{{}, codes_on(bench, {}, size), bench.filled(1, size / 64, 0)};
    };
    kernel::LeanUpdate call{{bench.object(kernel::UpdateState{1, 0, 1, 0, 1, 1}), bench.random(1, size),
                             bench.matrix(1, size, gradient)},
                            boxes.on(bench),
                            0,
                            zeros(),
                            zeros(),
                            0,
                            0,
                            1};
    bench.launch(call);
    const auto state = [&] {
      return std::array{codes_of(bench, call.first), codes_of(bench, call.second),
                        bench.read(call.first.scales), bench.read(call.second.scales)};
    };
    const auto encoded = state();
    const auto& [first_codes, second_codes, first_scales, second_scales] = encoded;
    EXPECT_EQ(first_scales[2], 0);
    EXPECT_EQ(first_scales[3], 2);
    // Encoding places the border between the two smallest magnitudes to within this much.
    const auto excess = [](std::span<const float> book, double value, double ratio) {
      const auto distance = [&](double other) { return std::abs(other - ratio); };
      return distance(value) - distance(*std::ranges::min_element(book, {}, distance)) - 2e-8 -
             4e-6 * std::abs(ratio);
    };
    for (int64_t i = 192; i < size; ++i) {
      ASSERT_LE(excess(kernel::dynamic_book, kernel::dynamic_book.at(std::lround(first_codes[i])),
                       gradient[i] / first_scales[i / 64]),
                0)
          << i;
      ASSERT_GT(second_codes[i], 0) << i;
      ASSERT_LE(excess(std::span(kernel::unsigned_book).subspan(1),
                       kernel::unsigned_book.at(std::lround(second_codes[i])),
                       gradient[i] * gradient[i] / second_scales[i / 64]),
                0)
          << i;
    }
    EXPECT_EQ(second_codes[64], 0);
    call.beta1 = call.beta2 = 1;
    bench.launch(call);
    EXPECT_TRUE(state() == encoded);
  });
}

// A bf16's step is at most 2^-7 of it, so the mean of 4,096 roundings has a deviation of at most 2^-14.
constexpr int64_t many_roundings = 4096;
constexpr Tolerance five_deviations{0, 5 * 0x1p-14};

TEST(LeanUpdate, RoundsWeightsAndMomentsWithoutBias) {
  const Boxes boxes({{1, many_roundings, 0, 0}}, 0);
  on_reference_and_backends(
      [&](Workbench& bench) {
        const auto all = [&](double value) { return bench.filled(1, many_roundings, value); };
        const kernel::LeanUpdate call{
            {bench.object(kernel::UpdateState{1, 0, 1, 1e-3, 1, 1}), all(-1), all(2)},
            boxes.on(bench),
            7,
            {all(1)},
            {all(1)},
            0.999,
            0.9995,
            0};
        bench.launch(call);
        EXPECT_TRUE(near({mean_in(bench.read(call.target.weights)), mean_in(bench.read(call.first.plain)),
                          mean_in(bench.read(call.second.plain))},
                         {-1.001, 1.001, 1.0015}, five_deviations));
      },
      DType::bf16);
}

Case rounded_sums(const Boxes& boxes) {
  return [=](Workbench& bench) {
    const int64_t size = boxes.elements.size();
    const View sum = bench.output(1, size, DType::bf16);
    for (const int32_t key : {5, -9})
      bench.launch(
          kernel::RoundedAdd{boxes.on(bench), key, bench.random(1, size, 1, DType::f32), sum, key == 5});
    // The comparison would allow a bf16 its last bit.
    bench.launch(kernel::Copy{sum, bench.output(1, size, DType::f32)});
  };
}

TEST(RoundedAdd, HasTheBitsOfItsReference) {
  EXPECT_TRUE(matches_reference(rounded_sums(large_boxes()), {0, 0}));
  EXPECT_TRUE(always_matches_reference([] { return rounded_sums(any_boxes()); }, {0, 0}));
}

Values rounded_copy(Workbench& bench, const Segment& segment, int32_t key, const Values& values) {
  const View sum = bench.output(1, std::ssize(values), DType::bf16);
  bench.launch(
      kernel::RoundedAdd{{bench.object(segment), 1}, key, bench.matrix(1, sum.cols, values), sum, true});
  return bench.read(sum);
}

TEST(RoundedAdd, IsUnbiased) {
  EXPECT_TRUE(rc::check([] {
    const auto value = static_cast<float>(
        std::ldexp(static_cast<double>(any(-1'000'000, 1'000'000)) + 0.3, static_cast<int>(any(-60, 20))));
    const auto key = static_cast<int32_t>(any(0, 1000));
    for_each_backend([&](const Backend& backend) {
      Workbench bench(&backend);
      const Values found = rounded_copy(bench, {{0, many_roundings}}, key, Values(many_roundings, value));
      RC_ASSERT(static_cast<bool>(near(found, Values(many_roundings, value), {0, 0x1p-7})));
      RC_ASSERT(static_cast<bool>(near({mean_in(found)}, {value}, five_deviations)));
    });
  }));
}

TEST(RoundedAdd, RoundsABoxAsItsWholeTensorIsRoundedAndKeepsWhatIsNotFinite) {
  on_reference_and_backends([](Workbench& bench) {
    const auto box_in = [](const Values& whole) {
      Values box;
      for (int64_t row = 2; row < 9; ++row)
        box.insert(box.end(), whole.begin() + row * 50 + 20, whole.begin() + row * 50 + 33);
      return box;
    };
    const Values values = bench.draw(500);
    const Values whole = rounded_copy(bench, {{0, 500}, 0, 50, 0, 3}, 1, values);
    EXPECT_EQ(rounded_copy(bench, {{0, 91}, 120, 13, 37, 3}, 1, box_in(values)), box_in(whole));
    EXPECT_NE(rounded_copy(bench, {{0, 500}, 0, 50, 0, 4}, 1, values), whole);
    EXPECT_NE(rounded_copy(bench, {{0, 500}, 0, 50, 0, 3}, 2, values), whole);
    const Values special{not_a_number, infinity, -infinity, 0, 0.5};
    EXPECT_TRUE(near(rounded_copy(bench, {{0, 5}}, 1, special), special, {0, 0}));
  });
}

}  // namespace
}  // namespace troupe::test
