#include "actors/rank/optimizer_state.hpp"

#include "io/checkpoint/piece_files.hpp"

namespace troupe {

OptimizerState::OptimizerState(const Settings& settings, const std::vector<OptimizerShare>& shares,
                               Device& device)
    : settings_(settings) {
  const auto size_for = [](const OptimizerShare& share) {
    return (share.kind.moments() + share.kind.masters()) * share.weights.elements.size();
  };
  int64_t size = 0;
  for (const OptimizerShare& share : shares) size += size_for(share);
  memory_ = device.allocate(Memory::device, DType::f32, size, "optimizer state");

  Range range;
  for (const OptimizerShare& share : shares) {
    range = {range.end, range.end + size_for(share)};
    const int64_t moments = share.kind.moments();
    const View state = memory_.view().elements(range).reshaped(moments + share.kind.masters(),
                                                               share.weights.elements.size());
    UnitState& unit = units_.emplace_back(UnitState{share, share.weights, state.row_range({0, moments})});
    if (share.kind.masters() > 0) unit.masters.memory = state.row_range({moments, moments + 1});
  }
}

std::vector<StateSlices> OptimizerState::own_states() const { return states(false); }

std::vector<StateSlices> OptimizerState::counted_states() const { return states(true); }

std::vector<StateSlices> OptimizerState::states(bool counted) const {
  std::vector<StateSlices> all{{weights_state}};
  for (const UnitState& unit : units_) {
    const UnitKind& kind = unit.share.kind;
    for (int64_t state = counted || kind.masters() > 0 ? 0 : 1; state <= kind.moments(); ++state) {
      if (state == std::ssize(all)) all.push_back({moment_states.at(state - 1)});
      UnitSlice slice = unit.masters;
      if (state > 0) slice.memory = unit.moments.row_range({state - 1, state});
      all[state].slices.push_back(counted ? slice.part(unit.share.counted) : slice);
    }
  }
  return all;
}

View OptimizerState::counted_gradient(int unit) const {
  const OptimizerShare& share = units_[unit].share;
  return share.gradient.part(share.counted).memory;
}

KernelCall OptimizerState::update_call(int unit, const kernel::UpdateState* decision) const {
  const auto& [share, masters, moments] = units_[unit];
  const kernel::UpdateTarget target{
      .state = decision,
      .weights = masters.memory,
      .gradient = share.gradient.memory,
      .decayed =
          (settings_.decay_all_weights ? share.changing : share.decayed).shifted(-masters.elements.begin),
      .weight_decay = settings_.weight_decay,
      .working = share.kind.masters() > 0 ? share.weights.memory : View{}};
  if (share.kind.rule == UpdateRule::sgd) return kernel::Sgd{target};
  return kernel::AdamW{target,
                       moments.row_range({0, 1}),
                       moments.row_range({1, 2}),
                       settings_.adam_beta1,
                       settings_.adam_beta2,
                       settings_.adam_epsilon};
}

}  // namespace troupe
