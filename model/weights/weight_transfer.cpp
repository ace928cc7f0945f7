#include "model/weights/weight_transfer.hpp"

#include <bit>
#include <cmath>
#include <span>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {
namespace {

constexpr int64_t staging_elements = 1 << 20;

// Without their signs, floats are ordered as their bits are, with infinity and then NaN at the top.
float largest_magnitude(View values) {
  int32_t largest = 0;
  for (const float value : std::span(values.as<float>(), values.size()))
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

// Rounding keeps order, so the largest value is the one that could overflow the file's type.
void check_range(const TensorInfo& tensor, View values) {
  const float largest = largest_magnitude(values);
  if (std::isfinite(tensor.dtype == DType::f16 ? from_f16(to_f16(largest)) : from_bf16(to_bf16(largest))))
    return;
  throw Divergence("{} is too large for {}; lower learning_rate, or use save_dtype float32", tensor.name,
                   name_of(tensor.dtype));
}

}  // namespace

WeightTransfer::WeightTransfer(const Parameters& parameters, Device& device, Stream& stream)
    : parameters_(parameters),
      stream_(stream),
      staging_(device.allocate(Memory::host, DType::f32, staging_elements, "moving weights")) {}

std::vector<Fragment> WeightTransfer::fragments(const UnitSlice& slice) const {
  return parameters_.fragments(slice.unit, slice.elements, staging_elements);
}

void WeightTransfer::load(const UnitSlice& slice, const Visitor& fill) {
  for (const Fragment& fragment : fragments(slice)) {
    const View staged = View::vector(staging_.view().data, slice.memory.dtype, fragment.box.size());
    fill(fragment, staged);
    stream_.copy(staged, slice.part(fragment.elements).memory);
    stream_.synchronize();
  }
}

void WeightTransfer::load(StartingWeights& weights, const UnitSlice& slice) {
  load(slice, [&](const Fragment& fragment, View values) {
    weights.read(fragment.tensor->name, fragment.box, values);
  });
}

void WeightTransfer::store(const UnitSlice& slice, const Visitor& take) {
  for (const Fragment& fragment : fragments(slice)) {
    const View staged = staging_.view().elements({0, fragment.box.size()});
    stream_.copy(slice.part(fragment.elements).memory, staged);
    stream_.synchronize();
    if (!std::isfinite(largest_magnitude(staged)))
      throw Divergence(
          "an update has made {} or its optimizer state overflow, so it was not saved; lower learning_rate",
          fragment.tensor->name);
    take(fragment, staged);
  }
}

uint64_t WeightTransfer::store(const TensorFiles& files, const UnitSlice& slice) {
  uint64_t checksum = 0;
  std::vector<uint16_t> narrowed;
  store(slice, [&](const Fragment& fragment, View values) {
    const TensorInfo& tensor = files.info(fragment.tensor->name);
    if (tensor.dtype != DType::f32) {
      check_range(tensor, values);
      narrowed.resize(values.size());
      convert(values.data, DType::f32, narrowed.data(), tensor.dtype, values.size());
      values = View::vector(narrowed.data(), tensor.dtype, values.size());
    }
    files.write(tensor.name, fragment.box, values);
    checksum = checksum_of(values, checksum);
  });
  return checksum;
}

uint64_t WeightTransfer::checksum_in(const TensorFiles& files, const UnitSlice& slice) {
  uint64_t checksum = 0;
  for (const Fragment& fragment : fragments(slice)) {
    const View values =
        View::vector(staging_.view().data, files.info(fragment.tensor->name).dtype, fragment.box.size());
    files.read(fragment.tensor->name, fragment.box, values);
    checksum = checksum_of(values, checksum);
  }
  return checksum;
}

}  // namespace troupe
