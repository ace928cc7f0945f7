#include <cmath>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

int64_t checked_index_at(const View& view, int64_t row, const kernel::IndexCheck& check) {
  const int64_t index = index_at(view, row);
  if (check.fault == nullptr || (index >= 0 && index < check.limit)) return index;
  if (check.fault->found == 0)
    *check.fault = {1, static_cast<int32_t>(row), static_cast<int32_t>(index),
                    static_cast<int32_t>(check.limit)};
  return -1;
}

void run(const kernel::Matmul& call) {
  const int64_t depth = call.transpose_a ? call.a.rows : call.a.cols;
  for (int64_t member = 0; member < call.batch.count; ++member) {
    const auto a = [&](int64_t row, int64_t col) {
      return at(call.a, row, member * call.batch.a_step + col);
    };
    const auto b = [&](int64_t row, int64_t col) {
      return at(call.b, row, member * call.batch.b_step + col);
    };
    for (int64_t i = 0; i < call.c.rows; ++i) {
      for (int64_t j = 0; j < call.c.cols; ++j) {
        double sum = call.bias.present() ? at(call.bias, 0, j) : 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += call.scale * (call.transpose_a ? a(k, i) : a(i, k)) * (call.transpose_b ? b(j, k) : b(k, j));
        double& c = at(call.c, i, member * call.batch.c_step + j);
        c = call.accumulate ? c + sum : sum;
      }
    }
  }
}

void run(const kernel::FlagNonFinite& call) {
  for (int64_t i = 0; i < call.input.rows; ++i) {
    for (int64_t j = 0; j < call.input.cols; ++j) {
      if (!std::isfinite(at(call.input, i, j))) at(call.flag, 0) = NAN;
    }
  }
}

void run(const kernel::ColumnSum& call) {
  for (int64_t i = 0; i < call.input.rows; ++i)
    for (int64_t j = 0; j < call.input.cols; ++j) at(call.sum, 0, j) += at(call.input, i, j);
}

void run(const kernel::Add& call) {
  for (int64_t i = 0; i < call.input.rows; ++i)
    for (int64_t j = 0; j < call.input.cols; ++j) at(call.sum, i, j) += at(call.input, i, j);
}

void run(const kernel::Copy& call) {
  for (int64_t i = 0; i < call.input.rows; ++i)
    for (int64_t j = 0; j < call.input.cols; ++j) at(call.output, i, j) = at(call.input, i, j);
}

void run(const kernel::GatherRows& call) {
  for (int64_t i = 0; i < call.output.rows; ++i) {
    const int64_t row = checked_index_at(call.indices, i, call.check) - call.first;
    for (int64_t j = 0; j < call.output.cols; ++j)
      at(call.output, i, j) = row >= 0 && row < call.table.rows ? at(call.table, row, j) : 0;
  }
}

void run(const kernel::ScatterRows& call) {
  for (int64_t i = 0; i < call.input.rows; ++i) {
    const int64_t row = index_at(call.indices, i) - call.first;
    if (index_at(call.indices, i) == call.ignored || row < 0 || row >= call.table.rows) continue;
    for (int64_t j = 0; j < call.input.cols; ++j) at(call.table, row, j) += at(call.input, i, j);
  }
}

}  // namespace troupe::test::reference
