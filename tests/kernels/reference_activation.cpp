#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/random_bits.hpp"
#include "tests/kernels/reference.hpp"
#include "tests/kernels/rounding.hpp"

namespace troupe::test::reference {

namespace {

double root_mean_square(const double* x, int64_t width, double epsilon) {
  double squares = 0;
  for (int64_t i = 0; i < width; ++i) squares += x[i] * x[i];
  return std::sqrt(squares / static_cast<double>(width) + epsilon);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Stores a norm's sum if it has one, and returns its x.
template <class Norm>
View x_of(const Norm& call, DType dtype) {
  for (int64_t row = 0; row < call.sum.rows; ++row)
    for (int64_t col = 0; col < call.sum.cols; ++col)
      at(call.sum, row, col) = rounded(at(call.input, row, col) + at(call.addend, row, col), dtype);
  return call.addend.present() ? call.sum : call.input;
}

std::vector<double> centred(std::vector<double> values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  for (double& value : values) value -= mean;
  return values;
}

std::vector<double> row_of(const View& view, int64_t row) {
  return {view.row<double>(row), view.row<double>(row) + view.cols};
}

double whole_root(const kernel::SplitRmsNorm& call, int64_t row) {
  return std::sqrt(at(call.squares, row) / static_cast<double>(call.whole_width) + call.epsilon);
}

struct Tangent {
  double value = 0;
  double slope = 0;
};

Tangent tangent(kernel::Function function, double x) {
  using std::numbers::pi;
  if (function == kernel::Function::relu) return x <= 0 ? Tangent{0, 0} : Tangent{x, 1};
  if (function == kernel::Function::tanh) return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
  if (function == kernel::Function::sigmoid) return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
  if (function == kernel::Function::silu) return {x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))};
  if (function == kernel::Function::gelu) {
    const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
    return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
  }
  const double bend = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
  const double bend_slope = (1 - bend * bend) * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x);
  return {x * (1 + bend) / 2, (1 + bend + x * bend_slope) / 2};
}

}  // namespace

double dropout_factor(const kernel::Noise& noise, int64_t row, int64_t head, int64_t coordinate) {
  if (noise.rate == 0) return 1;
  const uint32_t word = kernel::random_bits(*noise.keys.row<int32_t>(row), noise.site, head)[coordinate];
  return kernel::Dropout(noise.rate).drops(word) ? 0 : 1 / (1 - double{noise.rate});
}

void run(const kernel::RmsNorm& call, DType dtype) {
  const View x = x_of(call, dtype);
  const int64_t width = call.weight.cols;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t start = 0; start < x.cols; start += width) {
      const double root = root_mean_square(&at(x, row, start), width, call.epsilon);
      for (int64_t i = 0; i < width; ++i)
        at(call.output, row, start + i) =
            at(x, row, start + i) / root * (call.weight_offset + at(call.weight, 0, i));
    }
  }
}

void run(const kernel::RmsNormBackward& call) {
  const int64_t width = call.weight.cols;
  for (int64_t row = 0; row < call.input.rows; ++row) {
    for (int64_t start = 0; start < call.input.cols; start += width) {
      const double* x = &at(call.input, row, start);
      const double* incoming = &at(call.output_gradient, row, start);
      const double root = root_mean_square(x, width, call.epsilon);
      double root_gradient = 0;
      for (int64_t i = 0; i < width; ++i)
        root_gradient -= incoming[i] * (call.weight_offset + at(call.weight, 0, i)) * x[i] / (root * root);
      for (int64_t i = 0; i < width; ++i) {
        double& outgoing = at(call.input_gradient, row, start + i);
        outgoing = incoming[i] * (call.weight_offset + at(call.weight, 0, i)) / root +
                   root_gradient * x[i] / (root * static_cast<double>(width));
        if (call.carried_gradient.present()) outgoing += at(call.carried_gradient, row, start + i);
        if (call.weight_gradient.present()) at(call.weight_gradient, 0, i) += incoming[i] * x[i] / root;
      }
    }
  }
}

void run(const kernel::RowDot& call) {
  for (int64_t row = 0; row < call.a.rows; ++row) {
    double sum = 0;
    for (int64_t i = 0; i < call.a.cols; ++i)
      sum += at(call.a, row, i) * at(call.b, row, i) * (call.weight.present() ? at(call.weight, 0, i) : 1);
    at(call.output, row) = sum;
  }
}

void run(const kernel::SplitRmsNorm& call) {
  for (int64_t row = 0; row < call.input.rows; ++row)
    for (int64_t i = 0; i < call.input.cols; ++i)
      at(call.output, row, i) = at(call.input, row, i) / whole_root(call, row) * at(call.weight, 0, i);
}

void run(const kernel::SplitRmsNormBackward& call) {
  const kernel::SplitRmsNorm& forward = call.forward;
  for (int64_t row = 0; row < forward.input.rows; ++row) {
    const double root = whole_root(forward, row);
    const double root_gradient = -at(call.dots, row) / (root * root);
    for (int64_t i = 0; i < forward.input.cols; ++i) {
      const double x = at(forward.input, row, i);
      const double incoming = at(call.output_gradient, row, i);
      at(call.input_gradient, row, i) = incoming * at(forward.weight, 0, i) / root +
                                        root_gradient * x / (root * static_cast<double>(forward.whole_width));
      if (call.weight_gradient.present()) at(call.weight_gradient, 0, i) += incoming * x / root;
    }
  }
}

void run(const kernel::RopeAngles& call) {
  const int64_t half = call.frequencies.cols;
  for (int64_t row = 0; row < call.angles.rows; ++row) {
    for (int64_t i = 0; i < half; ++i) {
      const double angle =
          static_cast<float>(static_cast<double>(index_at(call.positions, row)) * at(call.frequencies, 0, i));
      at(call.angles, row, i) = call.scale * std::cos(angle);
      at(call.angles, row, half + i) = call.scale * std::sin(angle);
    }
  }
}

void run(const kernel::Rope& call) {
  const int64_t half = call.angles.cols / 2;
  for (int64_t row = 0; row < call.heads.rows; ++row) {
    for (int64_t start = 0; start < call.heads.cols; start += call.head_size) {
      for (int64_t i = 0; i < half; ++i) {
        const double cosine = at(call.angles, row, i);
        const double sine = at(call.angles, row, half + i) * (call.inverse ? -1 : 1);
        const double x = at(call.heads, row, start + i);
        const double y = at(call.heads, row, start + half + i);
        at(call.heads, row, start + i) = x * cosine - y * sine;
        at(call.heads, row, start + half + i) = y * cosine + x * sine;
      }
    }
  }
}

void run(const kernel::Gate& call) {
  for (int64_t row = 0; row < call.gate.rows; ++row)
    for (int64_t i = 0; i < call.gate.cols; ++i)
      at(call.output, row, i) = tangent(call.function, at(call.gate, row, i)).value * at(call.up, row, i);
}

void run(const kernel::GateBackward& call) {
  for (int64_t row = 0; row < call.gate.rows; ++row) {
    for (int64_t i = 0; i < call.gate.cols; ++i) {
      const Tangent gate = tangent(call.function, at(call.gate, row, i));
      const double incoming = at(call.output_gradient, row, i);
      at(call.gate_gradient, row, i) = incoming * at(call.up, row, i) * gate.slope;
      at(call.up_gradient, row, i) = incoming * gate.value;
    }
  }
}

void run(const kernel::Scale& call) {
  const View& by = call.by;
  for (int64_t row = 0; row < call.input.rows; ++row)
    for (int64_t i = 0; i < call.input.cols; ++i)
      at(call.output, row, i) =
          at(call.input, row, i) * call.factor * (by.present() ? at(by, row % by.rows, i % by.cols) : 1);
}

void run(const kernel::LayerNorm& call, DType dtype) {
  const View source = x_of(call, dtype);
  for (int64_t row = 0; row < source.rows; ++row) {
    const std::vector<double> x = centred(row_of(source, row));
    const double root = root_mean_square(x.data(), source.cols, call.epsilon);
    for (int64_t i = 0; i < source.cols; ++i)
      at(call.output, row, i) =
          x[i] / root * at(call.weight, 0, i) + (call.bias.present() ? at(call.bias, 0, i) : 0);
  }
}

// An RMS norm after a centring, which is its own derivative.
void run(const kernel::LayerNormBackward& call) {
  const int64_t width = call.input.cols;
  for (int64_t row = 0; row < call.input.rows && width > 0; ++row) {
    std::vector<double> x = centred(row_of(call.input, row));
    std::vector<double> outgoing(width);
    run(kernel::RmsNormBackward{.input = View::vector(x.data(), DType::f64, width),
                                .weight = call.weight,
                                .epsilon = call.epsilon,
                                .output_gradient = call.output_gradient.row_range({row, row + 1}),
                                .input_gradient = View::vector(outgoing.data(), DType::f64, width),
                                .weight_gradient = call.weight_gradient});
    outgoing = centred(outgoing);
    for (int64_t i = 0; i < width; ++i) {
      const double carried = call.carried_gradient.present() ? at(call.carried_gradient, row, i) : 0;
      at(call.input_gradient, row, i) = outgoing[i] + carried;
      if (call.bias_gradient.present()) at(call.bias_gradient, 0, i) += at(call.output_gradient, row, i);
    }
  }
}

void run(const kernel::Activate& call) {
  for (int64_t row = 0; row < call.input.rows; ++row)
    for (int64_t i = 0; i < call.input.cols; ++i)
      at(call.output, row, i) = tangent(call.function, at(call.input, row, i)).value;
}

void run(const kernel::ActivateBackward& call) {
  for (int64_t row = 0; row < call.input.rows; ++row)
    for (int64_t i = 0; i < call.input.cols; ++i)
      at(call.input_gradient, row, i) =
          tangent(call.function, at(call.input, row, i)).slope * at(call.output_gradient, row, i);
}

void run(const kernel::Blend& call) {
  const int64_t width = call.width();
  for (int64_t row = 0; row < call.input.rows; ++row) {
    for (int64_t col = 0; col < call.output.cols; ++col) {
      double sum = call.addend.present() ? at(call.addend, row, col) : 0;
      for (int64_t from = col % width; from < call.input.cols; from += width) {
        kernel::Noise noise = call.noise;
        noise.site += std::max(from, col) / width;
        const double factor = dropout_factor(noise, row, 0, call.first_column + col % width);
        sum += factor == 0 ? 0 : factor * at(call.input, row, from);
      }
      at(call.output, row, col) = sum;
    }
  }
}

}  // namespace troupe::test::reference
