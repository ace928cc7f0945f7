#include "kernels/cuda/multiplier.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cuda/bodies.hpp"

namespace troupe::cuda {
namespace {

// A job has some fifty algorithms for each of its few forms. This bounds a caller that varies other sizes
// too.
constexpr size_t most_algorithms = 1 << 14;

// Rounds up to three significant bits.
int64_t bucket_of(int64_t rows) {
  return round_up(rows, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows) / 4 | 1)));
}

// With both operands transposed, a's rows are b's columns, which its stride bounds.
bool has_free_rows(const kernel::Matmul& call) { return !call.transpose_a || !call.transpose_b; }

kernel::Matmul with_rows(kernel::Matmul call, int64_t rows) {
  if (!has_free_rows(call)) return call;
  call.a.rows = rows;
  (call.transpose_a ? call.b : call.c).rows = rows;
  return call;
}

}  // namespace

Multiplier::Multiplier(Device& device, int gpu, Scratch& scratch,
                       std::function<void(const std::string&)> note)
    : cublas_(device, gpu), scratch_(scratch), note_(std::move(note)) {}

void Multiplier::run(const Queue& queue, kernel::Matmul call) {
  if (queue.preparing) return prepare(queue, call);
  if (call.depth() == 0) return cuda::run(queue, call);
  call.bias = usable_bias(queue, call);
  if (const Algorithm shared = shared_algorithm(call)) {
    if (cublas_.multiply(queue.stream, call, *shared)) return;
    if (const Algorithm exact = cublas_.choose(call); exact && cublas_.multiply(queue.stream, call, *exact))
      return;
  }
  if (const auto note = std::exchange(note_, nullptr)) {
    note(fmt::format("cuBLASLt declines a {} product of {} x {} x {}, so such products take a slower kernel",
                     name_of(call.a.dtype), call.c.rows, call.c.cols, call.depth()));
  }
  cuda::run(queue, call);
}

void Multiplier::prepare(const Queue& queue, const kernel::Matmul& call) {
  cuda::run(queue, call);
  if (call.depth() == 0) return;
  kernel::Matmul usable = call;
  usable.bias = usable_bias(queue, call);
  Algorithm loaded;
  for (int64_t rows = 1; rows <= call.a.rows; rows = bucket_of(rows) + 1) {
    const kernel::Matmul smaller = with_rows(usable, bucket_of(rows));
    const Algorithm algorithm = shared_algorithm(smaller);
    if (!algorithm || (loaded && std::memcmp(loaded->data, algorithm->data, sizeof(loaded->data)) == 0))
      continue;
    load(queue, smaller, *algorithm);
    loaded = algorithm;
  }
}

// cuBLASLt loads a kernel only by running it. So it runs on a miniature of the call, in scratch memory, whose
// sizes, strides and addresses are as aligned as the call's. If it declines that, the first use loads it.
void Multiplier::load(const Queue& queue, const kernel::Matmul& call, const cublasLtMatmulAlgo_t& algorithm) {
  constexpr int64_t period = 128;
  constexpr int64_t operand_bytes = 2 * period * 3 * period * sizeof(float) + buffer_alignment;
  const auto shrunk = [](int64_t size) { return std::min(size, period + size % period); };
  kernel::Matmul miniature = call;
  auto* memory = scratch_.take<std::byte>(4 * operand_bytes);
  for (View* operand : {&miniature.a, &miniature.b, &miniature.c, &miniature.bias}) {
    if (!operand->present()) continue;
    *operand = {memory + alignment_of(*operand) % buffer_alignment, operand->dtype, shrunk(operand->rows),
                shrunk(operand->cols), 2 * period + operand->stride % period};
    memory += operand_bytes;
  }
  cublas_.multiply(queue.stream, miniature, algorithm);
}

// The heuristics cannot be told of the bias's alignment, and the kernels they pick may assume 16 bytes.
View Multiplier::usable_bias(const Queue& queue, const kernel::Matmul& call) {
  if (!call.bias.present() || (call.bias.dtype == call.c.dtype && alignment_of(call.bias) >= 16))
    return call.bias;
  const View copy = View::vector(scratch_.take<float>(call.c.cols), call.c.dtype, call.c.cols);
  cuda::run(queue, kernel::Copy{call.bias, copy});
  return copy;
}

// It is chosen for the bucket's largest count, so it does not depend on which calls came before.
Multiplier::Algorithm Multiplier::shared_algorithm(const kernel::Matmul& call) {
  const kernel::Matmul rounded = with_rows(call, bucket_of(call.a.rows));
  const auto& [a, transpose_a, b, transpose_b, c, bias, accumulate] = rounded;
  const Form form{a.rows,
                  a.cols,
                  a.stride,
                  alignment_of(a),
                  static_cast<int64_t>(a.dtype),
                  transpose_a,
                  b.rows,
                  b.cols,
                  b.stride,
                  alignment_of(b),
                  transpose_b,
                  c.rows,
                  c.cols,
                  c.stride,
                  alignment_of(c),
                  static_cast<int64_t>(c.dtype),
                  bias.present() ? alignment_of(bias) : 0,
                  accumulate};
  if (const auto found = algorithms_.find(form); found != algorithms_.end()) return found->second;
  if (algorithms_.size() == most_algorithms) algorithms_.clear();
  return algorithms_[form] = cublas_.choose(rounded);
}

}  // namespace troupe::cuda
