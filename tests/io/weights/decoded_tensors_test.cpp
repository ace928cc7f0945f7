#include "io/weights/decoded_tensors.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

#include "core/random.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

class Mxfp4Files : public testing::Test {
 protected:
  static constexpr int64_t experts = 3;
  static constexpr int64_t inputs = 64;
  static constexpr int64_t outputs = 70;
  static constexpr int64_t groups = experts * outputs * inputs / 32;

  void write(int64_t stored_outputs) {
    for (int64_t i = 0; i < groups * 16; ++i) blocks.push_back(RandomKey(1)[i].below(256));
    for (int64_t i = 0; i < groups; ++i) scales.push_back(i % 50 == 0 ? 0 : 100 + RandomKey(2)[i].below(50));
    TensorFiles::create_raw(scratch.path(),
                            {{name + "_blocks", "U8", {experts, stored_outputs, 2, 16}, groups * 16},
                             {name + "_scales", "U8", {experts, outputs, 2}, groups},
                             {name + "_bias", "F32", {1}, 4}});
    const TensorFiles files(scratch.path(), TensorFiles::Access::write);
    files.write_bytes(name + "_blocks", 0, std::as_bytes(std::span(blocks)));
    files.write_bytes(name + "_scales", 0, std::as_bytes(std::span(scales)));
  }

  // From the sign, two bits of exponent and one of mantissa.
  float value_at(int64_t row, int64_t output) const {
    const int64_t element = (row / inputs * outputs + output) * inputs + row % inputs;
    const int code = element % 2 == 0 ? blocks[element / 2] % 16 : blocks[element / 2] / 16;
    const int exponent = code / 2 % 4;
    const double magnitude = exponent == 0 ? code % 2 * 0.5 : std::ldexp(1 + code % 2 * 0.5, exponent - 1);
    return static_cast<float>(std::ldexp(code >= 8 ? -magnitude : magnitude, scales[element / 32] - 127));
  }

  test::Scratch scratch;
  const std::string name = "model.layers.0.mlp.experts.down_proj";
  std::vector<uint8_t> blocks;
  std::vector<uint8_t> scales;
};

TEST_F(Mxfp4Files, GiveAnyBoxOfTheTransposedValues) {
  write(outputs);
  const TensorFiles files(scratch.path());
  const DecodedTensors decoded(files);
  EXPECT_EQ(decoded.names(), (std::vector{name, name + "_bias"}));
  EXPECT_EQ(decoded.info(name).shape, (std::vector{experts, inputs, outputs}));
  const auto any_part = [](int64_t extent) {
    const int64_t begin = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, extent));
    return *rc::gen::element(Range{0, extent}, Range{begin, *rc::gen::inRange(begin, extent + 1)});
  };
  EXPECT_TRUE(rc::check([&] {
    const Box box{any_part(experts * inputs), any_part(outputs)};
    std::vector<float> expected;
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      for (int64_t col = box.cols.begin; col < box.cols.end; ++col) expected.push_back(value_at(row, col));
    }
    std::vector<float> found(box.size());
    decoded.read(name, box, View::vector(found.data(), DType::f32, box.size()));
    RC_ASSERT(found == expected);
  }));
  uint16_t narrow = 0;
  decoded.read(name, {{65, 66}, {3, 4}}, View::vector(&narrow, DType::bf16, 1));
  EXPECT_EQ(from_bf16(narrow), value_at(65, 3));
}

TEST_F(Mxfp4Files, AreRefusedIfBlocksAndScalesDisagree) {
  write(outputs + 1);
  const TensorFiles files(scratch.path());
  EXPECT_TRUE(test::refuses([&] { DecodedTensors{files}; }, {"down_proj_blocks", "[3, 71, 2, 16]", "MXFP4"}));
}

}  // namespace
}  // namespace troupe
