// The launches of the delta rule and of its derivative.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/delta/gradients.cuh"
#include "kernels/cuda/delta/scans.cuh"
#include "kernels/cuda/stream_context.hpp"

namespace troupe::cuda {
namespace delta {
namespace {

Operands operands_of(const kernel::DeltaInputs& inputs, const View& workspace, bool backward) {
  kernel::DeltaCarver carver(inputs.heads, inputs.value.rows, workspace);
  return {inputs, kernel::GpuDeltaWorkspace(carver, inputs.heads, inputs.value.dtype, backward)};
}

int64_t chunk_blocks(const kernel::DeltaInputs& inputs) {
  return chunk_slots(inputs.offsets, inputs.value.rows) * inputs.heads.key_heads;
}

bool has_aligned_heads(const kernel::DeltaInputs& inputs) {
  const auto is_aligned = [](const View& view, int64_t head_size) {
    const int64_t size = size_of(view.dtype);
    return reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.stride * size % 16 == 0 &&
           head_size * size % 16 == 0;
  };
  return is_aligned(inputs.query, inputs.heads.key_size) && is_aligned(inputs.key, inputs.heads.key_size) &&
         is_aligned(inputs.value, inputs.heads.value_size);
}

// Calls `visit` with a value of the tiles' type.
template <class Visitor>
void with_tile_type(const Queue& queue, StreamContext& context, const kernel::DeltaInputs& inputs,
                    Visitor visit) {
  const DType dtype = inputs.value.dtype;
  const bool on_tensor_cores = context.traits.has_tensor_cores_for(dtype);
  if (!queue.preparing && dtype != DType::f32 && !(on_tensor_cores && has_aligned_heads(inputs)))
    ++context.slow_calls;
  with_float_type(on_tensor_cores ? dtype : DType::f32, visit);
}

template <class T>
void launch_forward(const Queue& queue, const Operands& operands, const View& output) {
  launch(queue, prepare_chunks<T>, {chunk_blocks(operands.inputs), threads, prepare_bytes<T>}, operands);
  launch(queue, scan_forward<T>, {scan_blocks(operands), threads, scan_bytes<T>}, operands, output);
}

template <class T>
void launch_backward(const Queue& queue, const Operands& operands, const kernel::DeltaRuleBackward& call) {
  launch_forward<T>(queue, operands, {});
  launch(queue, scan_backward<T>, {scan_blocks(operands), threads, scan_bytes<T>}, operands,
         call.output_gradient, call.value_gradient);
  launch(queue, differentiate_chunks<T>, {chunk_blocks(call.inputs), threads, ChunkGradients<T>::bytes},
         operands, call);
}

}  // namespace
}  // namespace delta

void run(const Queue& queue, StreamContext& context, const kernel::DeltaRule& call) {
  const delta::Operands operands = delta::operands_of(call.inputs, call.workspace, false);
  delta::with_tile_type(queue, context, call.inputs,
                        [&]<class T>(T) { delta::launch_forward<T>(queue, operands, call.output); });
}

void run(const Queue& queue, StreamContext& context, const kernel::DeltaRuleBackward& call) {
  const delta::Operands operands = delta::operands_of(call.inputs, call.workspace, true);
  delta::with_tile_type(queue, context, call.inputs,
                        [&]<class T>(T) { delta::launch_backward<T>(queue, operands, call); });
  if (call.log_rate_gradient.present())
    run(queue, context.scratch, kernel::ColumnSum{operands.workspace.log_rate_terms, call.log_rate_gradient});
  if (call.step_bias_gradient.present())
    run(queue, context.scratch,
        kernel::ColumnSum{operands.workspace.step_bias_terms, call.step_bias_gradient});
}

}  // namespace troupe::cuda
