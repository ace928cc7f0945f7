// Moves ranges of units between a device and a model's tensor files, through a small host buffer.
#pragma once

#include "core/device.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// Part of a unit in device memory.
struct UnitSlice {
  int unit = 0;
  Range elements;
  View memory;

  UnitSlice part(Range range) const { return {unit, range, memory.elements(range.shifted(-elements.begin))}; }
};

// Both calls block, on the stream and on the files.
class WeightTransfer {
 public:
  WeightTransfer(const Parameters& parameters, Device& device, Stream& stream);

  void load(const TensorFiles& files, const UnitSlice& slice);
  // Throws RunError rather than write a value that is not finite.
  void store(const TensorFiles& files, const UnitSlice& slice);

 private:
  const Parameters& parameters_;
  Stream& stream_;
  Buffer staging_;
};

}  // namespace troupe
