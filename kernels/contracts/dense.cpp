// The operands and the work of the kernels in kernels/dense.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {

bool works(const Matmul& call) {
  const View& c = call.c;
  const int64_t depth = call.depth();
  if (c.size() == 0 || (depth == 0 && call.accumulate)) return false;
  TROUPE_ASSERT(is_float(call.a) && (c.dtype == call.a.dtype || c.dtype == DType::f32));
  TROUPE_ASSERT((call.transpose_a ? call.a.cols : call.a.rows) == c.rows);
  TROUPE_ASSERT(call.transpose_b ? is_matrix(call.b, c.cols, depth, call.a.dtype)
                                 : is_matrix(call.b, depth, c.cols, call.a.dtype));
  TROUPE_ASSERT(!call.bias.present() || (!call.accumulate && is_matrix(call.bias, 1, c.cols, call.a.dtype)));
  TROUPE_ASSERT(call.scale == 1 || (!call.accumulate && !call.bias.present()));
  TROUPE_ASSERT(call.batch.count == 1 || (call.batch.count > 1 && !call.bias.present()));
  return true;
}

bool works(const ColumnSum& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_matrix(call.sum, 1, call.input.cols, DType::f32));
  return true;
}

bool works(const FlagNonFinite& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_matrix(call.flag, 1, 1, DType::f64));
  return true;
}

bool works(const Add& call) {
  TROUPE_ASSERT(is_matrix(call.sum, call.input.rows, call.input.cols, call.input.dtype));
  TROUPE_ASSERT(is_float(call.sum) || call.sum.dtype == DType::f64);
  return call.sum.size() > 0;
}

bool works(const Copy& call) {
  TROUPE_ASSERT(call.input.rows == call.output.rows && call.input.cols == call.output.cols);
  TROUPE_ASSERT(call.input.dtype == call.output.dtype || (is_float(call.input) && is_float(call.output)));
  return call.output.size() > 0;
}

bool works(const GatherRows& call) {
  const View& output = call.output;
  if (output.size() == 0) return false;
  TROUPE_ASSERT(is_float(output) && is_index_list(call.indices, output.rows));
  TROUPE_ASSERT(call.table.rows == 0 || is_matrix(call.table, call.table.rows, output.cols, output.dtype));
  return true;
}

bool works(const ScatterRows& call) {
  if (call.input.size() == 0 || call.table.rows == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_index_list(call.indices, call.input.rows));
  TROUPE_ASSERT(call.table.cols == call.input.cols && call.table.rows <= INT32_MAX);
  TROUPE_ASSERT(call.table.dtype == call.input.dtype || call.table.dtype == DType::f32);
  return true;
}

// m x n x k, and which operands are transposed.
WorkSize size_of(const Matmul& call) {
  const int64_t count = call.batch.count;
  return {fmt::format("{}{} x {} x {} {}{} {}{}", count > 1 ? fmt::format("{} of ", count) : "", call.c.rows,
                      call.c.cols, call.depth(), call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N',
                      name_of(call.a.dtype), call.c.dtype != call.a.dtype ? " into float32" : ""),
          2 * count * call.c.size() * call.depth(),
          count * (call.a.bytes() + call.b.bytes() + (call.accumulate ? 2 : 1) * call.c.bytes())};
}

WorkSize size_of(const ColumnSum& call) { return moving(call.input); }

WorkSize size_of(const FlagNonFinite& call) { return moving(call.input); }

WorkSize size_of(const Add& call) { return moving(call.input, call.sum, call.sum); }

WorkSize size_of(const Copy& call) { return moving(call.input, call.output); }

WorkSize size_of(const GatherRows& call) { return moving(call.output, call.output); }

WorkSize size_of(const ScatterRows& call) {
  const View rows = call.table.row_range({0, call.input.rows});
  return moving(call.input, rows, rows);
}

}  // namespace troupe::kernel
