// Moves ranges of units between a device and a model's tensor files, through a small host buffer.
#pragma once

#include "core/device.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/plan/parameters.hpp"
#include "model/weights/state_transfer.hpp"

namespace troupe {

class StartingWeights;

// Part of a unit in device memory.
struct UnitSlice {
  int unit = 0;
  Range elements;
  View memory;
  BlockScales scales;  // If `memory` holds 8-bit moments.

  UnitSlice part(Range range) const {
    const Range own = range.shifted(-elements.begin);
    return {unit, range, memory.elements(own), scales.part(own)};
  }
};

// Its calls block, on the stream and on the files.
class WeightTransfer {
 public:
  // Gets a fragment's values in host memory, to fill or to read.
  using Visitor = std::function<void(const Fragment& fragment, View values)>;

  WeightTransfer(const Parameters& parameters, Device& device, Stream& stream);

  // The pieces in which a slice moves. Packed weights have none, and move only from StartingWeights.
  std::vector<Fragment> fragments(const UnitSlice& slice) const;

  void load(const UnitSlice& slice, const Visitor& fill);
  void load(StartingWeights& weights, const UnitSlice& slice);

  // Gives f32 whatever the slice holds. Throws Divergence for a value that is not finite, in f32 or in the
  // files' type.
  void store(const UnitSlice& slice, const Visitor& take);
  uint64_t store(const TensorFiles& files, const UnitSlice& slice);

  // Checksums the slice in the files. It equals what store() returned if they still hold what it wrote.
  uint64_t checksum_in(const TensorFiles& files, const UnitSlice& slice);

 private:
  void load_packed(StartingWeights& weights, const Parameter& parameter, const UnitSlice& slice);

  const Parameters& parameters_;
  Stream& stream_;
  Buffer staging_;
};

}  // namespace troupe
