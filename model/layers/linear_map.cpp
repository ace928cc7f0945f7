#include "model/layers/linear_map.hpp"

namespace troupe {
namespace {

// Makes the call a batch: `weight`, which is one of its operands, is cut by rows and the other two by
// columns.
kernel::Matmul for_each_map(kernel::Matmul call, View kernel::Matmul::*weight, int64_t maps) {
  if (maps == 1) return call;
  const auto cut = [&](View kernel::Matmul::*operand) {
    View& view = call.*operand;
    return operand == weight ? (view.rows /= maps) * view.stride : view.cols /= maps;
  };
  call.batch = {maps, cut(&kernel::Matmul::a), cut(&kernel::Matmul::b), cut(&kernel::Matmul::c)};
  return call;
}

}  // namespace

Task LinearMap::project(Value input, Value output, std::optional<Weight> bias, Result result,
                        float scale) const {
  return launch({reads(input), reads(weight), reads(bias), writes(output)},
                [=, map = *this](const Pass&, View x, View w, View b, View y) -> KernelCall {
                  if (map.packing.present())
                    return kernel::PackedMatmul{x,    map.packing, w, true, y, b, result == Result::added_to,
                                                scale};
                  return for_each_map({x, false, w, !map.transposed, y, b, result == Result::added_to, scale},
                                      &kernel::Matmul::b, map.maps);
                });
}

Task LinearMap::project_back(Value output_gradient, Value input_gradient, Result result, float scale) const {
  return launch(
      {reads(output_gradient), reads(weight), writes(input_gradient)},
      [=, map = *this](const Pass&, View dy, View w, View dx) -> KernelCall {
        if (map.packing.present())
          return kernel::PackedMatmul{dy, map.packing, w, false, dx, {}, result == Result::added_to, scale};
        return for_each_map({dy, false, w, map.transposed, dx, {}, result == Result::added_to, scale},
                            &kernel::Matmul::b, map.maps);
      });
}

Task LinearMap::add_weight_gradient(Value output_gradient, Value input) const {
  return launch({reads(transposed ? input : output_gradient), reads(transposed ? output_gradient : input),
                 adds_to_or_replaces(weight)},
                [map = *this](const Pass& pass, View rows, View cols, View dw) {
                  return for_each_map({rows, true, cols, false, dw, {}, !pass.replaces_gradient},
                                      &kernel::Matmul::c, map.maps);
                });
}

}  // namespace troupe
