#include <cmath>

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

}  // namespace

void run(const kernel::RmsNorm& call, DType dtype) {
  for (int64_t row = 0; row < call.sum.rows; ++row)
    for (int64_t col = 0; col < call.sum.cols; ++col)
      at(call.sum, row, col) = rounded(at(call.input, row, col) + at(call.addend, row, col), dtype);
  const View& x = call.addend.present() ? call.sum : call.input;
  const int64_t width = call.weight.cols;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t start = 0; start < x.cols; start += width) {
      const double root = root_mean_square(&at(x, row, start), width, call.epsilon);
      for (int64_t i = 0; i < width; ++i)
        at(call.output, row, start + i) = at(x, row, start + i) / root * at(call.weight, 0, i);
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
        root_gradient -= incoming[i] * at(call.weight, 0, i) * x[i] / (root * root);
      for (int64_t i = 0; i < width; ++i) {
        double& outgoing = at(call.input_gradient, row, start + i);
        outgoing = incoming[i] * at(call.weight, 0, i) / root +
                   root_gradient * x[i] / (root * static_cast<double>(width));
        if (call.carried_gradient.present()) outgoing += at(call.carried_gradient, row, start + i);
        at(call.weight_gradient, 0, i) += incoming[i] * x[i] / root;
      }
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
    for (int64_t start = 0; start < call.heads.cols; start += 2 * half) {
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

void run(const kernel::SwiGlu& call) {
  const int64_t width = call.output.cols;
  for (int64_t row = 0; row < call.output.rows; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const double gate = at(call.gate_up, row, i);
      at(call.output, row, i) = gate * sigmoid(gate) * at(call.gate_up, row, width + i);
    }
  }
}

void run(const kernel::SwiGluBackward& call) {
  const int64_t width = call.output_gradient.cols;
  for (int64_t row = 0; row < call.gate_up.rows; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const double gate = at(call.gate_up, row, i);
      const double up = at(call.gate_up, row, width + i);
      const double incoming = at(call.output_gradient, row, i);
      at(call.gate_up_gradient, row, i) = incoming * up * sigmoid(gate) * (1 + gate * sigmoid(-gate));
      at(call.gate_up_gradient, row, width + i) = incoming * gate * sigmoid(gate);
    }
  }
}

}  // namespace troupe::test::reference
