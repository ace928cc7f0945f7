#include "actors/rank/optimizer_state.hpp"

#include "io/checkpoint/piece_files.hpp"

namespace troupe {

OptimizerState::OptimizerState(const Settings& settings, const std::vector<Unit>& units,
                               const std::vector<OptimizerShare>& shares, Device& device, Stream& stream)
    : settings_(settings) {
  int64_t bytes = 0;
  for (const OptimizerShare& share : shares) {
    units_.push_back({share, StateLayout(units[share.weights.unit], share.weights.elements), share.weights});
    bytes += units_.back().layout.bytes();
  }
  memory_ = device.allocate(Memory::device, DType::u8, bytes, "optimizer state");

  Range range;
  for (auto& [share, layout, masters] : units_) {
    range = {range.end, range.end + layout.bytes()};
    layout.place(memory_.view().elements(range));
    if (layout.kind.masters() > 0) masters.memory = layout.masters;
    upload_segments(device, stream, layout.segments, layout.table);
  }
}

std::vector<StateSlices> OptimizerState::own_states() const { return states(false); }

std::vector<StateSlices> OptimizerState::counted_states() const { return states(true); }

std::vector<StateSlices> OptimizerState::states(bool counted) const {
  std::vector<StateSlices> all{{weights_state}};
  for (const UnitState& unit : units_) {
    const UnitKind& kind = unit.layout.kind;
    const Range elements = counted ? unit.share.counted : unit.layout.elements;
    if (counted || kind.masters() > 0) all[0].slices.push_back(unit.masters.part(elements));
    for (int64_t moment = 0; moment < kind.moments(); ++moment) {
      if (moment + 1 == std::ssize(all)) all.push_back({moment_states.at(moment)});
      unit.add_slices(moment, elements, all[moment + 1].slices);
    }
  }
  return all;
}

// Neighbouring segments with blocks of one size have neighbouring moments and scales, and make one slice.
void OptimizerState::UnitState::add_slices(int64_t moment, Range range,
                                           std::vector<UnitSlice>& slices) const {
  const kernel::Moment& stored = layout.moments.at(moment);
  if (!layout.kind.is_lean())
    return slices.push_back(UnitSlice{masters.unit, layout.elements, stored.plain}.part(range));
  for (auto first = layout.segments.begin(); first != layout.segments.end();) {
    const int bits = first->block_bits;
    const auto end = std::find_if(first, layout.segments.end(),
                                  [&](const kernel::Segment& segment) { return segment.block_bits != bits; });
    const Range run = Range{first->elements.begin, (end - 1)->elements.end}.within(range);
    if (!run.empty()) {
      const Range moments{first->moment_of(run.begin), first->moment_of(run.end)};
      UnitSlice& slice = slices.emplace_back(
          UnitSlice{masters.unit, run, (bits == 0 ? stored.plain : stored.codes).elements(moments)});
      if (bits > 0)
        slice.scales = {stored.scales.elements({first->scale_of(run.begin), first->scale_of(run.end)}), bits,
                        moment == 0};
    }
    first = end;
  }
}

View OptimizerState::counted_gradient(int unit) const {
  const OptimizerShare& share = units_[unit].share;
  return share.gradient.part(share.counted).memory;
}

KernelCall OptimizerState::update_call(int unit, const kernel::UpdateState* decision) const {
  const auto& [share, layout, masters] = units_[unit];
  const auto& [first, second] = layout.moments;
  const kernel::UpdateTarget target{
      .state = decision,
      .weights = masters.memory,
      .gradient = share.gradient.memory,
      .decayed =
          (settings_.decay_all_weights ? share.changing : share.decayed).shifted(-masters.elements.begin),
      .weight_decay = settings_.weight_decay,
      .working = layout.kind.masters() > 0 ? share.weights.memory : View{}};
  if (layout.kind.is_lean()) {
    return kernel::LeanUpdate{
        target,
        {layout.table.as<kernel::Segment>(), std::ssize(layout.segments), layout.elements.begin},
        rounding_key(settings_.seed),
        first,
        second,
        settings_.adam_beta1,
        settings_.adam_beta2,
        settings_.adam_epsilon};
  }
  if (layout.kind.rule == UpdateRule::sgd) return kernel::Sgd{target};
  if (layout.kind.rule == UpdateRule::rmsprop) return kernel::RmsProp{target, first.plain};
  return kernel::AdamW{
      target, first.plain, second.plain, settings_.adam_beta1, settings_.adam_beta2, settings_.adam_epsilon};
}

}  // namespace troupe
