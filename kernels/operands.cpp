#include "kernels/operands.hpp"

#include <cstdint>
#include <variant>

#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool is_aligned(const View& view, int64_t elements) {
  return elements * troupe::size_of(view.dtype) % 16 == 0;
}

template <class... Views>
bool have_aligned_rows(const Views&... views) {
  return ((reinterpret_cast<uintptr_t>(views.data) % 16 == 0 && is_aligned(views, views.stride) &&
           is_aligned(views, views.cols)) &&
          ...);
}

}  // namespace

bool has_aligned_rows(const Matmul& call) {
  const MatmulBatch& batch = call.batch;
  return have_aligned_rows(call.a, call.b, call.c) && is_aligned(call.a, batch.a_step) &&
         is_aligned(call.b, batch.b_step) && is_aligned(call.c, batch.c_step);
}

bool has_aligned_rows(const Attention& call) {
  return have_aligned_rows(call.query, call.key, call.value, call.output) &&
         is_aligned(call.query, call.pattern.head_size);
}

bool has_aligned_rows(const AttentionBackward& call) {
  return has_aligned_rows(call.forward) &&
         have_aligned_rows(call.output_gradient, call.query_gradient, call.key_gradient, call.value_gradient);
}

bool has_work(const KernelCall& call) {
  return std::visit([](const auto& arguments) { return works(arguments); }, call);
}

}  // namespace troupe::kernel
