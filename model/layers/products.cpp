#include "model/layers/products.hpp"

namespace troupe {

Task LinearMap::project(Value input, Value output, std::optional<Weight> bias, Result result) const {
  return launch(
      {reads(input), reads(weight), reads(bias), writes(output)},
      [flip = !transposed, result](const Pass&, View x, View w, View b, View y) {
        return kernel::Matmul{
            .a = x, .b = w, .transpose_b = flip, .c = y, .bias = b, .accumulate = result == Result::added_to};
      });
}

Task LinearMap::project_back(Value output_gradient, Value input_gradient, Result result) const {
  return launch(
      {reads(output_gradient), reads(weight), writes(input_gradient)},
      [flip = transposed, result](const Pass&, View dy, View w, View dx) {
        return kernel::Matmul{
            .a = dy, .b = w, .transpose_b = flip, .c = dx, .accumulate = result == Result::added_to};
      });
}

Task LinearMap::add_weight_gradient(Value output_gradient, Value input) const {
  return launch({reads(transposed ? input : output_gradient), reads(transposed ? output_gradient : input),
                 adds_to(weight)},
                [](const Pass&, View rows, View cols, View dw) {
                  return kernel::Matmul{
                      .a = rows, .transpose_a = true, .b = cols, .c = dw, .accumulate = true};
                });
}

}  // namespace troupe
