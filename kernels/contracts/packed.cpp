// The operands and the work of the kernel in kernels/packed.hpp.
#include "kernels/contracts/packed.hpp"

#include <bit>

#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool is_sound(const PackedFormat& format) {
  if (format.nested && format.codes != Codes::nf4 && format.codes != Codes::fp4) return false;
  if (format.codes == Codes::int8) return format.group == format.cols;
  return format.present() && std::has_single_bit(static_cast<uint32_t>(format.group)) &&
         format.group <= PackedFormat::block && format.cols % format.group == 0;
}

}  // namespace

bool is_packed(const View& weights, const PackedFormat& format, int64_t rows, int64_t cols) {
  if (rows == 0 || cols == 0) return true;
  return format.cols == cols && is_sound(format) && is_matrix(weights, rows, format.row_bytes(), DType::u8) &&
         reinterpret_cast<uintptr_t>(weights.data) % 4 == 0 && weights.stride % 4 == 0;
}

bool works(const PackedMatmul& call) {
  const View& output = call.output;
  const int64_t depth = call.input.cols;
  if (output.size() == 0 || (depth == 0 && call.accumulate)) return false;
  TROUPE_ASSERT(is_float(output) && is_matrix(call.input, output.rows, depth, output.dtype));
  TROUPE_ASSERT(call.transposed ? is_packed(call.weights, call.format, output.cols, depth)
                                : is_packed(call.weights, call.format, depth, output.cols));
  TROUPE_ASSERT(!call.bias.present() ||
                (!call.accumulate && is_matrix(call.bias, 1, output.cols, output.dtype)));
  TROUPE_ASSERT(call.scale == 1 || (!call.accumulate && !call.bias.present()));
  return true;
}

WorkSize size_of(const PackedMatmul& call) {
  const View& output = call.output;
  return {fmt::format("{} x {} x {} N{} {}", output.rows, output.cols, call.input.cols,
                      call.transposed ? 'T' : 'N', name_of(output.dtype)),
          2 * output.size() * call.input.cols,
          call.input.bytes() + call.weights.bytes() + (call.accumulate ? 2 : 1) * output.bytes()};
}

}  // namespace troupe::kernel
