// The shim's fragment layouts against CuTe's, NVIDIA's own description of the same instructions.
#include "tests/standin/shim/fragments.hpp"

#include <gtest/gtest.h>

#include <cute/tensor.hpp>

namespace troupe::test {
namespace {

using shim::Element;

constexpr int lanes = 32;

// CuTe maps a lane and a value to a column-major index: into [m, k] for a, [n, k] for b, and [m, n] for c.
template <class Instruction>
void expect_mma_layouts(int depth) {
  using Traits = cute::MMA_Traits<Instruction>;
  const typename Traits::ALayout a;
  const typename Traits::BLayout b;
  const typename Traits::CLayout c;
  ASSERT_EQ(static_cast<int>(cute::size(a)), 16 * depth);
  for (int lane = 0; lane < lanes; ++lane) {
    for (int index = 0; index < depth / 2; ++index)
      EXPECT_EQ(shim::element_of_a(lane, index), (Element{a(lane, index) % 16, a(lane, index) / 16}));
    for (int index = 0; index < depth / 4; ++index)
      EXPECT_EQ(shim::element_of_b(lane, index), (Element{b(lane, index) / 8, b(lane, index) % 8}));
    for (int index = 0; index < 4; ++index)
      EXPECT_EQ(shim::element_of_c(lane, index), (Element{c(lane, index) % 16, c(lane, index) / 16}));
  }
}

TEST(Fragments, OfMmaAreCutes) {
  expect_mma_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>(16);
  expect_mma_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>(16);
  expect_mma_layouts<cute::SM75_16x8x8_F32F16F16F32_TN>(8);
}

// CuTe maps a lane and one of its bits to a bit of the whole, both for what a lane points at and for what it
// gets.
template <class Instruction>
void expect_ldmatrix_layout(bool transposed) {
  const typename cute::Copy_Traits<Instruction>::SrcLayout pointed_at;
  const typename cute::Copy_Traits<Instruction>::DstLayout received;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int index = 0; index < 8; ++index) {
      const auto [row, col] = shim::element_loaded(lane, index, transposed);
      EXPECT_EQ(pointed_at(row, 16 * col), received(lane, 16 * index)) << lane << ", " << index;
    }
  }
}

TEST(Fragments, OfLdmatrixAreCutes) {
  expect_ldmatrix_layout<cute::SM75_U32x4_LDSM_N>(false);
  expect_ldmatrix_layout<cute::SM75_U16x8_LDSM_T>(true);
}

}  // namespace
}  // namespace troupe::test
