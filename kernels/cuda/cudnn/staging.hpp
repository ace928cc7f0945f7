// The small kernels that put a call into cuDNN's terms and take its results back.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/cudnn/graph_shape.hpp"
#include "kernels/cuda/cudnn/library.hpp"

namespace troupe::cuda::cudnn {

// Fills the bindings' lengths and offsets for every document of the shape's capacity. Those beyond the call's
// are empty and lie at its end. Of the call's offsets, the last is not read, as it equals `tokens`.
void write_tables(cudaStream_t stream, View offsets, int64_t tokens, const GraphShape& shape,
                  const Bindings& bindings);

// Between a dense [tokens, heads] log_sum and the bindings' padded one, by the tables. Padding is set to
// zero.
void pad_log_sum(cudaStream_t stream, View log_sum, const GraphShape& shape, const Bindings& bindings);
void unpad_log_sum(cudaStream_t stream, View log_sum, const GraphShape& shape, const Bindings& bindings);

// For views of one shape and type, whose rows are aligned runs of 16 bytes.
void copy_rows(cudaStream_t stream, View from, View to);

}  // namespace troupe::cuda::cudnn
