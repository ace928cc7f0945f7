#include "kernels/cuda/attention_sinks.hpp"

#include "kernels/cuda/attention_sinks.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

// A sink is a score whose value is zero, so its gradient is its weight times minus the query's mean. Each
// head has a block.
__global__ void differentiate_sinks(View sinks, View log_sum, View means, View gradient) {
  const auto head = static_cast<int>(blockIdx.x);
  const float sink = sink_of(sinks, head);
  float sum = 0;
  for (int64_t token = threadIdx.x; token < log_sum.rows; token += block_size)
    sum += exponential(sink - *at<float>(log_sum, token, head)) * *at<float>(means, token, head);
  sum = reduce(sum, block_size, Sum{});
  if (threadIdx.x == 0) gradient.as<float>()[head] -= sum;
}

}  // namespace

void add_sink_gradient(const Queue& queue, const kernel::AttentionBackward& call) {
  if (!call.sink_gradient.present()) return;
  launch(queue, differentiate_sinks, {call.sink_gradient.cols, block_size, reduction_bytes},
         call.forward.sinks, call.forward.log_sum, call.scratch, call.sink_gradient);
}

}  // namespace troupe::cuda
