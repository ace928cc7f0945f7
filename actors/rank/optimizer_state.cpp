#include "actors/rank/optimizer_state.hpp"

namespace troupe {

OptimizerState::OptimizerState(const Settings& settings, const std::vector<OptimizerShare>& shares,
                               Device& device)
    : settings_(settings) {
  const Range moment_rows{0, settings.moments()};
  const Range master_rows = Range{0, settings.masters()}.shifted(moment_rows.end);
  int64_t size = 0;
  for (const OptimizerShare& share : shares) size += share.weights.elements.size();
  memory_ = device.allocate(settings.offloads_state() ? Memory::host : Memory::device, DType::f32,
                            master_rows.end * size, "optimizer state");

  Range range;
  for (const OptimizerShare& share : shares) {
    range = {range.end, range.end + share.weights.elements.size()};
    const View state = memory_.view().reshaped(master_rows.end, size).col_range(range);
    UnitState& unit = units_.emplace_back(UnitState{share, share.weights, state.row_range(moment_rows)});
    if (!master_rows.empty()) unit.masters.memory = state.row_range(master_rows);
  }
}

std::vector<UnitSlice> OptimizerState::own_masters() const {
  std::vector<UnitSlice> slices;
  for (const UnitState& unit : units_) {
    if (settings_.masters() > 0) slices.push_back(unit.masters);
  }
  return slices;
}

std::vector<UnitSlice> OptimizerState::counted_masters() const {
  std::vector<UnitSlice> slices;
  slices.reserve(units_.size());
  for (const UnitState& unit : units_) slices.push_back(unit.masters.part(unit.share.counted));
  return slices;
}

KernelCall OptimizerState::measure_call(int unit, double* squared_norm) const {
  const OptimizerShare& share = units_[unit].share;
  return kernel::SumOfSquares{share.gradient.part(share.counted).memory,
                              View::vector(squared_norm, DType::f64, 1)};
}

KernelCall OptimizerState::update_call(int unit, const kernel::UpdateState* decision) const {
  const auto& [share, masters, moments] = units_[unit];
  const kernel::UpdateTarget target{.state = decision,
                                    .weights = masters.memory,
                                    .gradient = share.gradient.memory,
                                    .decayed = share.decayed.shifted(-masters.elements.begin),
                                    .weight_decay = settings_.weight_decay,
                                    .working = settings_.masters() > 0 ? share.weights.memory : View{}};
  if (settings_.moments() == 0) return kernel::Sgd{target};
  return kernel::AdamW{target,
                       moments.row_range({0, 1}),
                       moments.row_range({1, 2}),
                       settings_.adam_beta1,
                       settings_.adam_beta2,
                       settings_.adam_epsilon};
}

}  // namespace troupe
