// The matmul that bf16 takes on processors with instructions for it. In f32 it runs on any.
#include "kernels/cpu/direct_matmul.hpp"

#include <gmock/gmock.h>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

TEST(DirectMatmul, PassesItsTrialInF32) { EXPECT_TRUE(cpu::passes_trial(DType::f32)); }

void expect_match(const Backend& backend, DType dtype, int form) {
  const int64_t m = 2 + 13 * form;
  const int64_t n = 70 - 9 * form;
  const int64_t k = 2 + 41 * form;
  const auto result = [&](bool directly) {
    Workbench bench(directly ? &backend : nullptr, form, dtype);
    kernel::Matmul call{
        .transpose_a = (form & 1) != 0, .transpose_b = (form & 2) != 0, .accumulate = (form & 4) != 0};
    call.a = call.transpose_a ? bench.random(k, m) : bench.random(m, k);
    call.b = call.transpose_b ? bench.random(n, k) : bench.random(k, n);
    call.c = call.accumulate ? bench.random(m, n, 1, DType::f32) : bench.output(m, n, DType::f32);
    bench.read(call.c);  // Waits for the operands.
    directly ? cpu::multiply_directly(call) : bench.launch(call);
    EXPECT_TRUE(!directly || bench.guards_intact(call.c));
    return bench.read(call.c);
  };
  EXPECT_THAT(result(true), testing::Pointwise(testing::DoubleNear(2e-5), result(false))) << form;
}

TEST(DirectMatmul, MatchesTheReferenceOnStridedOperandsInEveryForm) {
  for_each_backend([](const Backend& backend) {
    for (int form = 0; form < 8; ++form) {
      expect_match(backend, DType::f32, form);
      if (cpu::multiplies_bf16()) expect_match(backend, DType::bf16, form);
    }
  });
}

}  // namespace
}  // namespace troupe::test
