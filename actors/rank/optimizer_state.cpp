#include "actors/rank/optimizer_state.hpp"

#include "io/checkpoint/piece_files.hpp"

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

std::vector<StateSlices> OptimizerState::own_states() const {
  std::vector<StateSlices> all = states(false);
  if (settings_.masters() == 0) all.erase(all.begin());
  return all;
}

std::vector<StateSlices> OptimizerState::counted_states() const { return states(true); }

std::vector<StateSlices> OptimizerState::states(bool counted) const {
  std::vector<StateSlices> all{{weights_state}};
  for (int64_t moment = 0; moment < settings_.moments(); ++moment) all.push_back({moment_states.at(moment)});
  for (const UnitState& unit : units_) {
    for (int64_t state = 0; state < std::ssize(all); ++state) {
      UnitSlice slice = unit.masters;
      if (state > 0) slice.memory = unit.moments.row_range({state - 1, state});
      all[state].slices.push_back(counted ? slice.part(unit.share.counted) : slice);
    }
  }
  return all;
}

KernelCall OptimizerState::measure_call(int unit, View squared_norm) const {
  const OptimizerShare& share = units_[unit].share;
  return kernel::SumOfSquares{share.gradient.part(share.counted).memory, squared_norm};
}

KernelCall OptimizerState::update_call(int unit, const kernel::UpdateState* decision) const {
  const auto& [share, masters, moments] = units_[unit];
  const kernel::UpdateTarget target{
      .state = decision,
      .weights = masters.memory,
      .gradient = share.gradient.memory,
      .decayed =
          (settings_.decay_all_weights ? masters.elements : share.decayed).shifted(-masters.elements.begin),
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
