#include <bit>
#include <cmath>

#include "kernels/code_books.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::Codes;
using kernel::PackedFormat;

uint64_t fingerprint_of(std::span<const float> book) {
  uint64_t hash = 0;
  for (const float value : book) hash = hash * 31 + std::bit_cast<uint32_t>(value);
  return hash;
}

// The fingerprints are those of bitsandbytes 0.51's books.
TEST(CodeBooks, HaveTheBitsOfBitsandbytes) {
  EXPECT_EQ(fingerprint_of(kernel::nf4_book), 0x1f1ab09459a10643);
  EXPECT_EQ(fingerprint_of(kernel::fp4_book), 0xe7c90cdc1e1a9b94);
  EXPECT_EQ(fingerprint_of(kernel::dynamic_book), 0xbccb8e6ca4416a6c);
}

TEST(CodeBooks, HaveE2m1AsItsBitsSay) {
  for (int code = 0; code < 16; ++code) {
    const int exponent = code / 2 % 4;
    const double size = exponent == 0 ? code % 2 * 0.5 : std::ldexp(1 + code % 2 * 0.5, exponent - 1);
    EXPECT_EQ(kernel::code_value(Codes::mxfp4, code), code < 8 ? size : -size);
  }
  for (int exponent = 0; exponent < 255; ++exponent)
    EXPECT_EQ(kernel::mxfp4_scale(exponent), std::ldexp(1.0, exponent - 127));
}

// A word's first byte is its lowest.
Values weights_of_row(const PackedFormat& format, const std::vector<uint32_t>& words) {
  EXPECT_EQ(format.row_bytes(), 4 * std::ssize(words));
  Values weights;
  for (int64_t col = 0; col < format.cols; ++col)
    weights.push_back(kernel::weight_at(format, reinterpret_cast<const uint8_t*>(words.data()), col));
  return weights;
}

TEST(PackedRows, AreReadAsTheFormatSays) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  EXPECT_EQ(weights_of_row({Codes::nf4, false, 4, 2}, {0x7ff0, bits(2), bits(3)}), (Values{2, -2, 0, 3}));
  EXPECT_EQ(weights_of_row({Codes::fp4, false, 3, 1}, {0x703d, bits(2), bits(4), bits(16)}),
            (Values{2, -2, 4}));
  EXPECT_EQ(weights_of_row({Codes::mxfp4, false, 4, 2}, {0x2f17, 0x7e81}), (Values{2, 24, 0.5, -3}));
  EXPECT_TRUE(
      near(weights_of_row({Codes::int8, false, 3, 3}, {0x02817f, bits(254)}), {254, -254, 4}, {0, 1e-7}));
  // The first span ends after one group. The scales' codes stand for 1, 1 and 0.
  EXPECT_EQ(weights_of_row({Codes::nf4, true, 6, 2},
                           {0xf0f0f0, bits(0.5F), PackedFormat::nested_span - 2, bits(2), bits(8), 0x7fffff}),
            (Values{2.5, -2.5, 8.5, -8.5, 0.5, -0.5}));
}

// Every kind of code with every form of scale that it may have.
std::vector<PackedFormat> packed_formats(int64_t weights, int32_t group) {
  const auto cols = static_cast<int32_t>(weights);
  return {{Codes::nf4, true, cols, group},
          {Codes::mxfp4, false, cols, std::min(group, 32)},
          {Codes::int8, false, cols, std::max(cols, 1)},
          {Codes::nf4, false, cols, group},
          {Codes::fp4, true, cols, group},
          {Codes::fp4, false, cols, group}};
}

PackedFormat nested_format(int64_t cols, int32_t group) { return packed_formats(cols, group).front(); }

PackedFormat any_packed_format(int32_t least_group = 1) {
  const int32_t group = std::max(64 >> any(0, 6), least_group);
  return packed_formats(group * any(0, 130 / group), group).at(any(0, 5));
}

struct PackedForm {
  bool transposed = false;
  bool accumulates = false;
  bool has_bias = false;
  float scale = 1;
};

PackedForm any_packed_form() {
  const int64_t start = any(0, 3);
  return {any_flag(), start == 1, start == 2, start == 3 ? -0.7F : 1};
}

constexpr PackedForm packed_forward{.transposed = true, .has_bias = true};
constexpr PackedForm packed_backward{.accumulates = true};

// The packed matrix has `outputs` rows.
Case packed_product(int64_t rows, int64_t outputs, PackedFormat format, PackedForm form,
                    bool as_a_job = false) {
  return [=](Workbench& bench) {
    if (as_a_job) bench.act_as_a_job();
    const int64_t depth = form.transposed ? format.cols : outputs;
    const int64_t cols = form.transposed ? outputs : format.cols;
    bench.launch(kernel::PackedMatmul{
        bench.random(rows, depth), format, bench.packed(format, outputs, 1 / std::sqrt(depth + 1)),
        form.transposed, form.accumulates ? bench.random(rows, cols) : bench.output(rows, cols),
        form.has_bias ? bench.random(1, cols) : View{}, form.accumulates, form.scale});
  };
}

// Each expert has so many slots. One row follows the last slot.
Case packed_experts(const std::vector<int64_t>& loads, int64_t outputs, PackedFormat format, PackedForm form,
                    bool as_a_job = false) {
  return [=](Workbench& bench) {
    if (as_a_job) bench.act_as_a_job();
    Values starts{0};
    for (const int64_t load : loads) starts.push_back(starts.back() + static_cast<double>(load));
    const int64_t rows = static_cast<int64_t>(starts.back()) + 1;
    const int64_t depth = form.transposed ? format.cols : outputs;
    const int64_t cols = form.transposed ? outputs : format.cols;
    bench.launch(kernel::GroupedMatmul{
        bench.indices(starts),
        form.accumulates ? kernel::SlotRows{bench.random(rows, depth)}
                         : kernel::SlotRows{bench.random(5, depth), bench.random_indices(rows, {0, 5})},
        bench.packed(format, std::ssize(loads) * outputs, 1 / std::sqrt(depth + 1)), form.transposed,
        bench.random(rows, cols), form.has_bias ? bench.random(std::ssize(loads), cols) : View{},
        form.accumulates, form.scale, format});
  };
}

// Rows of the identity pick single weights, which no sum rounds.
Case picked_weights(PackedFormat format, bool transposed, int64_t rows) {
  return [=](Workbench& bench) {
    constexpr int64_t outputs = 9;
    const int64_t depth = transposed ? format.cols : outputs;
    Values picks(rows * depth);
    for (int64_t row = 0; row < rows; ++row) picks[row * depth + (row + 21) % depth] = 1;
    bench.launch(kernel::PackedMatmul{bench.matrix(rows, depth, picks), format, bench.packed(format, outputs),
                                      transposed, bench.output(rows, transposed ? outputs : format.cols)});
  };
}

TEST(PackedMatmul, DecodesEveryFormatToTheBit) {
  for (const auto& [cols, group] : {std::pair{128, 64}, {72, 8}, {35, 1}}) {
    for (const PackedFormat& format : packed_formats(cols, group)) {
      SCOPED_TRACE(testing::Message()
                   << "codes " << static_cast<int>(format.codes) << ", group " << format.group);
      const Case run = [&](Workbench& bench) {
        picked_weights(format, false, 9)(bench);
        for (const int64_t rows : {1, 4, 5}) picked_weights(format, true, rows)(bench);
      };
      EXPECT_TRUE(matches_reference(run, {0, 0}, 1, Members::first));
    }
  }
}

// Some of so many sums are near 0, where a weight that was not rounded would show.
TEST(PackedMatmul, RoundsEachWeightToTheInputsType) {
  for (const DType dtype : half_types) {
    for (const int64_t rows : {1, 2, 5})
      EXPECT_TRUE(matches_reference(packed_product(rows, 40, nested_format(88, 8), {true}), {1e-6, 0}, 1,
                                    Members::first, dtype));
  }
}

TEST(PackedMatmul, MatchesItsReferenceInEveryForm) {
  EXPECT_TRUE(always_matches_reference([] {
    return packed_product(any_flag() ? any(0, 5) : any(0, 20), any(0, 40), any_packed_format(),
                          any_packed_form());
  }));
}

// On the CPU these have several tiles, slices and chunks, and on a GPU several decoded parts.
TEST(PackedMatmul, MatchesItsReferenceAcrossParts) {
  for (const PackedForm& form : {packed_forward, packed_backward}) {
    SCOPED_TRACE(form.transposed);
    EXPECT_TRUE(matches_in_every_type(packed_product(97, 72, nested_format(320, 64), form, true)));
    EXPECT_TRUE(matches_reference(packed_product(5, 700, packed_formats(200, 8)[1], form)));
    EXPECT_TRUE(matches_reference(packed_product(6, 61, packed_formats(2203, 1)[2], form), {}, 1,
                                  Members::all, DType::bf16));
  }
}

TEST(PackedMatmul, FollowsRowsOverSeveralSpans) {
  const PackedFormat format = nested_format(PackedFormat::nested_span + 192, 64);
  for (const int64_t rows : {1, 2, 5})
    EXPECT_TRUE(matches_reference(packed_product(rows, 9, format, {true})));
  EXPECT_TRUE(matches_reference(packed_product(1, 3, format, {false})));
}

TEST(PackedExperts, MatchTheirReferenceInEveryForm) {
  EXPECT_TRUE(always_matches_reference([] {
    std::vector<int64_t> loads(any(1, 4));
    for (int64_t& load : loads) load = any_flag() ? any(0, 9) : any(0, 1);
    const bool aligned = any(0, 3) == 3;
    return packed_experts(loads, aligned ? 8 * any(1, 3) : any(0, 30), any_packed_format(aligned ? 8 : 1),
                          any_packed_form(), aligned);
  }));
}

// A GPU decodes the first in runs of experts, of which one starts past a whole tile of slots, and the others
// in parts of one expert.
TEST(PackedExperts, MatchTheirReferenceAcrossParts) {
  for (const PackedForm& form : {packed_forward, packed_backward}) {
    SCOPED_TRACE(form.transposed);
    EXPECT_TRUE(matches_in_every_type(
        packed_experts({131, 0, 0, 0, 2, 7, 1}, 72, packed_formats(96, 32)[1], form, true)));
    EXPECT_TRUE(matches_in_every_type(packed_experts({6, 0, 3}, 67, nested_format(576, 64), form)));
    EXPECT_TRUE(matches_in_every_type(packed_experts({1, 0, 2, 0}, 270, nested_format(96, 32), form)));
  }
}

}  // namespace
}  // namespace troupe::test
