#include "core/dtype.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace troupe {
namespace {

TEST(HalfTypes, EveryValueSurvivesWideningAndNarrowing) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const float half = from_f16(bits);
    const float brain = from_bf16(bits);
    ASSERT_TRUE(std::isnan(half) ? std::isnan(from_f16(to_f16(half))) : to_f16(half) == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) ? std::isnan(from_bf16(to_bf16(brain))) : to_bf16(brain) == bits) << bits;
  }
}

TEST(HalfTypes, HaveTheirStandardLandmarks) {
  EXPECT_EQ(from_f16(0x3c00), 1);
  EXPECT_EQ(from_f16(0x7bff), 65504);
  EXPECT_EQ(from_f16(0x8001), -0x1p-24F);
  EXPECT_EQ(to_f16(65519), 0x7bff);
  EXPECT_EQ(to_f16(65520), 0x7c00);
  EXPECT_EQ(from_bf16(0xc020), -2.5F);
}

TEST(HalfTypes, RoundEveryTieToEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    ASSERT_EQ(to_f16((from_f16(bits) + from_f16(bits + 1)) / 2), bits + bits % 2);
    ASSERT_EQ(to_bf16((from_bf16(bits) + from_bf16(bits + 1)) / 2), bits + bits % 2);
  }
}

}  // namespace
}  // namespace troupe
