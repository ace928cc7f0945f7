#include "model/layers/expert_map.hpp"

namespace troupe {
namespace {

View row_for_each_expert(View vector, View offsets) {
  const int64_t experts = offsets.rows - 1;
  return vector.present() ? vector.reshaped(experts, vector.size() / experts) : View{};
}

}  // namespace

Task ExpertMap::project(const SlotValue& input, Value output, std::optional<Weight> bias, float scale) const {
  return launch(
      {reads(offsets), reads(input.value), reads(input.tokens), reads(weight), reads(bias), writes(output)},
      [scale, map = *this](const Pass&, View starts, View x, View rows, View w, View b, View y) {
        return kernel::GroupedMatmul{starts,          {x, rows}, w,
                                     !map.transposed, y,         row_for_each_expert(b, starts),
                                     false,           scale,     map.packing};
      });
}

Task ExpertMap::project_back(const SlotValue& output_gradient, Value input_gradient, Result result) const {
  return launch({reads(offsets), reads(output_gradient.value), reads(output_gradient.tokens), reads(weight),
                 writes(input_gradient)},
                [result, map = *this](const Pass&, View starts, View dy, View rows, View w, View dx) {
                  return kernel::GroupedMatmul{
                      starts, {dy, rows}, w, map.transposed, dx, {}, result == Result::added_to,
                      1,      map.packing};
                });
}

Task ExpertMap::add_weight_gradient(const SlotValue& output_gradient, const SlotValue& input) const {
  const SlotValue& first = transposed ? input : output_gradient;
  const SlotValue& second = transposed ? output_gradient : input;
  return launch({reads(offsets), reads(first.value), reads(first.tokens), reads(second.value),
                 reads(second.tokens), adds_to_or_replaces(weight)},
                [is_gathered = first.tokens.has_value()](const Pass& pass, View starts, View a, View a_rows,
                                                         View b, View b_rows, View dw) {
                  return kernel::GroupedWeightGradient{starts,      is_gathered ? a_rows.rows : a.rows,
                                                       {a, a_rows}, {b, b_rows},
                                                       dw,          !pass.replaces_gradient};
                });
}

Task ExpertMap::add_bias_gradient(Value output_gradient, Weight bias) const {
  return launch({reads(offsets), reads(output_gradient), adds_to(bias)},
                [](const Pass&, View starts, View dy, View db) {
                  return kernel::GroupedColumnSum{starts, dy, row_for_each_expert(db, starts)};
                });
}

}  // namespace troupe
