#include "actors/rank/gradient_dump.hpp"

namespace troupe {

std::vector<HookCall> GradientDump::plan(const HookSetup& setup) {
  transfer_.emplace(setup.parameters, setup.device, setup.stream);
  for (const UnitSlice& slice : setup.slices)
    slices_.push_back(slice.part(setup.sharding.counted(setup.parameters.units[slice.unit])));
  return {};
}

void GradientDump::after_step(const HookStep& step) {
  if (step.skipped) return;
  const TensorFiles files(folder_of(folder_, step.step), TensorFiles::Access::write);
  for (const UnitSlice& slice : slices_) transfer_->store(files, slice);
}

}  // namespace troupe
