#include "kernels/cuda/grouped_runner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/cuda/checks/grouped_check.hpp"
#include "kernels/cuda/experts/grouped_matmul.hpp"

namespace troupe::cuda {
namespace {

// An absent operand passes.
bool all_rows_are_aligned(std::initializer_list<View> operands) {
  return std::ranges::all_of(operands, [](const View& view) {
    const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data));
    return (address | (view.cols | view.stride) * size_of(view.dtype)) % 16 == 0;
  });
}

}  // namespace

void GroupedRunner::run(const Queue& queue, const kernel::GroupedMatmul& call) {
  run(queue, call,
      {call.output.dtype, all_rows_are_aligned({call.input.matrix, call.weights, call.output, call.bias}),
       call.output.size() * call.input.matrix.cols});
}

void GroupedRunner::run(const Queue& queue, const kernel::GroupedWeightGradient& call) {
  if (queue.preparing || call.slots == 0) experts::zero_gradient(queue, call.gradient);
  if (call.slots == 0) return;
  run(queue, call,
      {call.a.matrix.dtype, all_rows_are_aligned({call.a.matrix, call.b.matrix, call.gradient}),
       call.slots * call.a.matrix.cols * call.b.matrix.cols});
}

// Both paths are prepared, since a later trial may rule out the tensor cores. The job's own set-up warns of a
// type for which the GPU has none.
template <class Call>
void GroupedRunner::run(const Queue& queue, const Call& call, const Demands& demands) {
  const bool on_tensor_cores = !defect_ && demands.aligned && demands.products > 0 &&
                               context_.traits.has_tensor_cores_for(demands.dtype);
  const bool is_slow = !on_tensor_cores && counts_as_slow(demands.dtype, demands.products);
  if (queue.preparing) {
    experts::run_plainly(queue, call);
    if (on_tensor_cores) prepare_tensor_cores(queue, call);
    if (is_slow && !demands.aligned) {
      context_.options.warn(
          "some of the experts' matmuls have rows that are no multiple of 16 bytes, so they run without "
          "tensor "
          "cores and may take 20 times as long. The model's widths and lora_r should be multiples of 8");
    }
    return;
  }
  if (is_slow) ++context_.slow_calls;
  on_tensor_cores ? experts::run_on_tensor_cores(queue, context_.traits, call)
                  : experts::run_plainly(queue, call);
}

template <class Call>
void GroupedRunner::prepare_tensor_cores(const Queue& queue, const Call& call) {
  const GroupedCheck check = GroupedCheck::of(call);
  if (!tried_.insert(check.subject()).second) return;
  experts::run_on_tensor_cores(queue, context_.traits, call);
  defect_ = context_.options.trials->find_defect(
      {"troupe's own grouped matmul", check.subject()}, [&](bool compare) {
        CheckBench bench(context_.device, queue.stream);
        return check.run(bench, compare, [&](const Call& sample) {
          experts::run_on_tensor_cores({queue.stream, queue.name}, context_.traits, sample);
        });
      });
  if (!defect_) return;
  context_.options.warn(fmt::format(
      "troupe's grouped matmul on tensor cores failed its self-check: {}. The experts run without "
      "them, and may take 20 times as long",
      *defect_));
}

}  // namespace troupe::cuda
