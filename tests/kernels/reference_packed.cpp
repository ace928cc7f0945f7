#include "tests/kernels/reference_packed.hpp"

#include <vector>

#include "kernels/code_books.hpp"
#include "tests/kernels/reference.hpp"
#include "tests/kernels/rounding.hpp"

namespace troupe::test::reference {
namespace {

std::vector<double> decoded_weights(const kernel::PackedFormat& format, const View& weights, DType dtype) {
  std::vector<double> values;
  for (int64_t row = 0; row < weights.rows; ++row)
    for (int64_t col = 0; col < format.cols; ++col)
      values.push_back(rounded(kernel::weight_at(format, weights.row<uint8_t>(row), col), dtype));
  return values;
}

}  // namespace

void run(const kernel::PackedMatmul& call, DType dtype) {
  std::vector<double> values = decoded_weights(call.format, call.weights, dtype);
  run(kernel::Matmul{call.input, false,
                     View::matrix(values.data(), DType::f64, call.weights.rows, call.format.cols),
                     call.transposed, call.output, call.bias, call.accumulate, call.scale});
}

void run(const kernel::GroupedMatmul& call, DType dtype) {
  if (!call.format.present()) return run(call);
  std::vector<double> values = decoded_weights(call.format, call.weights, dtype);
  kernel::GroupedMatmul plain = call;
  plain.weights = View::matrix(values.data(), DType::f64, call.weights.rows, call.format.cols);
  run(plain);
}

}  // namespace troupe::test::reference
