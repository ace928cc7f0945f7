#include "model/weight_transfer.hpp"

namespace troupe {
namespace {

constexpr int64_t staging_elements = 1 << 20;

}  // namespace

WeightTransfer::WeightTransfer(const Parameters& parameters, Device& device, Stream& stream)
    : parameters_(parameters),
      stream_(stream),
      staging_(device.allocate(Memory::host, DType::f32, staging_elements, "moving weights")) {}

void WeightTransfer::load(const TensorFiles& files, const UnitSlice& slice) {
  for (const Fragment& fragment : parameters_.fragments(slice.unit, slice.elements, staging_elements)) {
    const View staged = staging_.view().elements({0, fragment.box.size()});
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
    files.write(fragment.tensor->name, fragment.box, staged);
  }
}

}  // namespace troupe
