// A layer's matmuls at their real shapes, which alone reach cuBLASLt's fast kernels. They are too slow for
// the stand-in.
#include <cmath>

#include "tests/cuda/kernels/gpu.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

struct Layer {
  int64_t tokens;
  int64_t inputs;
  int64_t outputs;
};

// Qwen2.5-0.5B's, with counts of tokens on and off the edge of a bucket.
TEST(LayerMatmuls, MatchTheirReferences) {
  const DType dtype = gpu_capabilities().front() < 80 ? DType::f16 : DType::bf16;
  for (const Layer& layer : {Layer{256, 896, 1152}, Layer{129, 4864, 896}, Layer{67, 896, 9728}}) {
    const Case run = [&](Workbench& bench) {
      bench.act_as_a_job();
      const View input = bench.random(layer.tokens, layer.inputs);
      const View weight =
          bench.random(layer.outputs, layer.inputs, 1 / std::sqrt(std::max(layer.inputs, layer.outputs)));
      const View incoming = bench.random(layer.tokens, layer.outputs, 1 / std::sqrt(layer.tokens));
      const View gradient = bench.output(layer.outputs, layer.inputs, DType::f32);
      bench.launch(kernel::Matmul{input, false, weight, true, bench.output(layer.tokens, layer.outputs),
                                  bench.random(1, layer.outputs)});
      bench.launch(kernel::Matmul{incoming, false, weight, false, bench.output(layer.tokens, layer.inputs)});
      for (const bool accumulate : {false, true})
        bench.launch(kernel::Matmul{incoming, true, input, false, gradient, {}, accumulate});
    };
    EXPECT_TRUE(matches_reference(run, {}, 1, Members::all, dtype)) << layer.outputs << " outputs";
  }
}

}  // namespace
}  // namespace troupe::test
