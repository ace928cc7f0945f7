#include "kernels/cuda/checks/matmul_check.hpp"

#include "kernels/cuda/checks/elements.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace {

enum class Seed : uint32_t { a = 1, b, bias, rows, cols };

__device__ uint32_t draw(Seed seed, int64_t index) {
  return kernel::RandomBits{kernel::RandomBits::scramble(static_cast<uint32_t>(seed))}[index];
}

// From -2 to 2, by the element's place in its operand's memory.
__device__ int value_at(Seed seed, int64_t index) {
  return static_cast<int>((draw(seed, index) >> 16) * 5 >> 16) - 2;
}

__global__ void fill_operand(View memory, Seed seed) {
  for_each_item(memory.cols,
                [&](int64_t i) { write_element(memory, i, static_cast<float>(value_at(seed, i))); });
}

// A third of the samples lie on each of the last row and the last column, where tiles are cut short.
__device__ int64_t sampled(Seed seed, int64_t sample, int64_t size, int64_t on_edge) {
  return sample % 3 == on_edge || sample == 0 ? size - 1 : draw(seed, sample) % size;
}

// The call has run `times` times, and accumulated after the first.
__global__ void compare_samples(kernel::Matmul call, int64_t samples, float times, Findings* findings) {
  for_each_item(samples, [&](int64_t sample) {
    const int64_t member = sample / 3 % call.batch.count;
    const int64_t row = sampled(Seed::rows, sample, call.c.rows, 1);
    const int64_t col = sampled(Seed::cols, sample, call.c.cols, 2);
    const int64_t a = member * call.batch.a_step + row * (call.transpose_a ? 1 : call.a.stride);
    const int64_t b = member * call.batch.b_step + col * (call.transpose_b ? call.b.stride : 1);
    const int64_t a_step = call.transpose_a ? call.a.stride : 1;
    const int64_t b_step = call.transpose_b ? 1 : call.b.stride;
    int sum = 0;
    for (int64_t k = 0; k < call.depth(); ++k)
      sum += value_at(Seed::a, a + k * a_step) * value_at(Seed::b, b + k * b_step);

    const float product = times * call.scale * static_cast<float>(sum);
    const float bias = call.bias.present() ? static_cast<float>(value_at(Seed::bias, col)) : 0;
    const float got = read_element(call.c, member * call.batch.c_step + row * call.c.stride + col);
    // A library may round both before and after it adds.
    const float tolerance = call.c.dtype == DType::f32 ? 0x1p-20F : 0x1p-6F;
    if (!(fabsf(got - product - bias) <= tolerance * (fabsf(product) + fabsf(bias))))
      note_wrong(findings, row, col, got, product + bias);
    if (sample == 0) findings->compared = 1;
  });
}

int64_t extent_of(const View& view, int64_t count, int64_t step) {
  return (count - 1) * step + (view.rows - 1) * view.stride + view.cols;
}

}  // namespace

MatmulCheck::MatmulCheck(Device& device, cudaStream_t stream, const kernel::Matmul& largest)
    : bench_(device, stream) {
  const auto filled = [&](const View& like, int64_t step, Seed seed) {
    const View memory = bench_.allocate(like, extent_of(like, largest.batch.count, step));
    launch(bench_.queue(), fill_operand, item_grid(memory.cols), memory, seed);
    return memory;
  };
  a_ = filled(largest.a, largest.batch.a_step, Seed::a);
  b_ = filled(largest.b, largest.batch.b_step, Seed::b);
  c_ = bench_.allocate(largest.c, extent_of(largest.c, largest.batch.count, largest.batch.c_step));
  if (largest.bias.present()) bias_ = filled(largest.bias, 0, Seed::bias);
}

// One algorithm serves calls that scale, overwrite and accumulate, so it is tried at each.
Defect MatmulCheck::run(kernel::Matmul shape, bool compare, const Multiply& multiply) {
  constexpr int64_t terms_in_all = 1 << 24;
  shape.a.data = a_.data;
  shape.b.data = b_.data;
  shape.c.data = c_.data;
  shape.bias.data = bias_.data;
  const int64_t samples = std::min(std::clamp<int64_t>(terms_in_all / shape.depth(), 512, 16384),
                                   3 * shape.batch.count * shape.c.size());
  const auto try_out = [&](float times) -> Defect {
    if (Defect defect = bench_.attempt([&] { multiply(shape); }); defect || !compare) return defect;
    launch(bench_.queue(), compare_samples, item_grid(samples), shape, samples, times, bench_.findings());
    return bench_.judge("result");
  };

  bench_.poison(c_.elements({0, extent_of(shape.c, shape.batch.count, shape.batch.c_step)}));
  shape.accumulate = false;
  shape.scale = bias_.present() ? 1 : 0.5F;
  if (Defect defect = try_out(1); defect || !compare || bias_.present()) return defect;
  shape.accumulate = true;
  shape.scale = 1;
  return try_out(1.5F);
}

}  // namespace troupe::cuda
