#include "kernels/timed_kernels.hpp"

#include "core/random.hpp"

namespace troupe::kernel {
namespace {

template <class... Traits>
KernelTime untimed(int64_t tokens, Traits... traits) {
  RandomKey kind(0);
  ((kind = kind[static_cast<uint64_t>(traits)]), ...);
  return {kind.bits(), static_cast<float>(tokens)};
}

// A weight's gradient sums over the tokens. Other matmuls have a row for each.
KernelTime untimed(const Matmul& call) {
  return untimed(call.transpose_a ? call.depth() : call.c.rows, call.transpose_a ? call.c.rows : call.depth(),
                 call.c.cols, call.transpose_a, call.transpose_b, call.a.dtype, call.c.dtype, call.accumulate,
                 call.bias.present(), call.batch.count);
}

KernelTime untimed(const PackedMatmul& call) {
  return untimed(call.output.rows, call.input.cols, call.output.cols, call.transposed, call.format.codes,
                 call.output.dtype, call.accumulate);
}

}  // namespace

std::optional<KernelTime> pick_for_timing(const KernelCall& call, KernelWatch* watch) {
  const auto* plain = std::get_if<Matmul>(&call);
  const auto* packed = std::get_if<PackedMatmul>(&call);
  if (watch == nullptr || (plain == nullptr && packed == nullptr) || !watch->picks_for_timing())
    return std::nullopt;
  return plain != nullptr ? untimed(*plain) : untimed(*packed);
}

}  // namespace troupe::kernel
