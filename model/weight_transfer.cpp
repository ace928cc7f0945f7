#include "model/weight_transfer.hpp"

#include <cmath>
#include <span>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int64_t staging_elements = 1 << 20;

// Rounding keeps order, so the largest value is the one that could overflow the file's type.
void check_finite(const TensorInfo& tensor, View values) {
  float largest = 0;
  for (const float value : std::span(values.as<float>(), values.size())) {
    if (!std::isfinite(value))
      throw RunError("{} is not finite after the last step; lower learning_rate", tensor.name);
    largest = std::max(largest, std::fabs(value));
  }
  if (tensor.dtype == DType::f16) largest = from_f16(to_f16(largest));
  if (tensor.dtype == DType::bf16) largest = from_bf16(to_bf16(largest));
  if (!std::isfinite(largest))
    throw RunError("{} is too large for {}; lower learning_rate, or use save_dtype float32", tensor.name,
                   name_of(tensor.dtype));
}

}  // namespace

WeightTransfer::WeightTransfer(const Parameters& parameters, Device& device, Stream& stream)
    : parameters_(parameters),
      stream_(stream),
      staging_(device.allocate(Memory::host, DType::f32, staging_elements, "moving weights")) {}

void WeightTransfer::load(const TensorFiles& files, const UnitSlice& slice) {
  for (const Fragment& fragment : parameters_.fragments(slice.unit, slice.elements, staging_elements)) {
    const View staged = View::vector(staging_.view().data, slice.memory.dtype, fragment.box.size());
    files.read(fragment.tensor->name, fragment.box, staged);
    stream_.copy(staged, slice.part(fragment.elements).memory);
    stream_.synchronize();
  }
}

void WeightTransfer::store(const TensorFiles& files, const UnitSlice& slice) {
  for (const Fragment& fragment : parameters_.fragments(slice.unit, slice.elements, staging_elements)) {
    const View staged = staging_.view().elements({0, fragment.box.size()});
    stream_.copy(slice.part(fragment.elements).memory, staged);
    stream_.synchronize();
    check_finite(files.info(fragment.tensor->name), staged);
    files.write(fragment.tensor->name, fragment.box, staged);
  }
}

}  // namespace troupe
