// Moves rows: copies, conversions and an embedding's lookup.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/index_check.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

template <class Bits>
__global__ void copy_bits(View input, View output) {
  constexpr int size = pack_size<Bits>;
  for_each_pack<size>(output.rows, output.cols, [&](int64_t row, int64_t col, int64_t left) {
    put(fetch<size>(at<Bits>(input, row, col), left), at<Bits>(output, row, col), left);
  });
}

// Sixteen bytes on the 16-bit side.
constexpr int conversion_size = 8;

__global__ void convert_elements(View input, View output) {
  for_each_pack<conversion_size>(output.rows, output.cols, [&](int64_t row, int64_t col, int64_t left) {
    store(load<conversion_size>(input, row, col, left), output, row, col, left);
  });
}

template <class Bits>
__global__ void gather_rows(kernel::GatherRows call) {
  constexpr int size = pack_size<Bits>;
  for_each_pack<size>(call.output.rows, call.output.cols, [&](int64_t row, int64_t col, int64_t left) {
    const int32_t index = *at<int32_t>(call.indices, row);
    const int64_t source = index - call.first;
    Pack<Bits, size> pack{};
    if (!is_sound(call.check, index)) {
      if (col == 0) report(call.check, row, index);
    } else if (source >= 0 && source < call.table.rows) {
      pack = fetch<size>(at<Bits>(call.table, source, col), left);
    }
    put(pack, at<Bits>(call.output, row, col), left);
  });
}

template <class Bits>
void launch_copy(const Queue& queue, View input, View output) {
  for (View* view : {&input, &output}) {
    const int64_t per_element = size_of(view->dtype) / static_cast<int64_t>(sizeof(Bits));
    view->cols *= per_element;
    view->stride *= per_element;
  }
  launch(queue, copy_bits<Bits>, pack_grid(output.rows, output.cols, pack_size<Bits>), input, output);
}

}  // namespace

void run(const Queue& queue, const kernel::Copy& call) {
  const View& output = call.output;
  if (call.input.dtype != output.dtype)
    return launch(queue, convert_elements, pack_grid(output.rows, output.cols, conversion_size), call.input,
                  output);
  if (size_of(output.dtype) == 1) return launch_copy<uint8_t>(queue, call.input, output);
  if (size_of(output.dtype) == 2) return launch_copy<uint16_t>(queue, call.input, output);
  launch_copy<uint32_t>(queue, call.input, output);
}

void run(const Queue& queue, const kernel::GatherRows& call) {
  const auto gather = [&]<class Bits>(Bits) {
    launch(queue, gather_rows<Bits>, pack_grid(call.output.rows, call.output.cols, pack_size<Bits>), call);
  };
  if (size_of(call.output.dtype) == 2) return gather(uint16_t{});
  gather(uint32_t{});
}

}  // namespace troupe::cuda
