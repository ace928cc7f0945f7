// Moves rows: copies, and an embedding's lookup with its derivative.
#include <cstring>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

View row_of(const View& view, int64_t row) { return view.row_range({row, row + 1}); }

void copy_rows(const View& from, const View& to) {
  for (int64_t row = 0; row < from.rows; ++row)
    convert(row_of(from, row).data, from.dtype, row_of(to, row).data, to.dtype, from.cols);
}

}  // namespace

void run(ThreadPool& pool, const kernel::Copy& call) {
  TROUPE_ASSERT(call.input.rows == call.output.rows && call.input.cols == call.output.cols);
  for_each_box(pool, call.input.rows, call.input.cols, [&](Box box) {
    copy_rows(call.input.row_range(box.rows).col_range(box.cols),
              call.output.row_range(box.rows).col_range(box.cols));
  });
}

void run(ThreadPool& pool, const kernel::GatherRows& call) {
  if (call.output.size() == 0) return;
  TROUPE_ASSERT(is_matrix(call.indices, call.output.rows, 1, DType::i32));
  TROUPE_ASSERT(call.table.rows == 0 || call.table.cols == call.output.cols);
  for_each_row_block(pool, call.output.rows, call.output.cols, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t source = *call.indices.row<int32_t>(row) - call.first;
      const View output = row_of(call.output, row);
      if (Range{0, call.table.rows}.contains(source)) {
        copy_rows(row_of(call.table, source), output);
      } else {
        std::memset(output.data, 0, output.bytes());
      }
    }
  });
}

// Each row of the table belongs to one task, which meets its inputs in order.
void run(ThreadPool& pool, const kernel::ScatterRows& call) {
  if (call.input.size() == 0 || call.table.rows == 0) return;
  TROUPE_ASSERT(is_matrix(call.indices, call.input.rows, 1, DType::i32));
  TROUPE_ASSERT(alike(call.input) && is_matrix(call.table, call.table.rows, call.input.cols));
  // Every task reads every index, so there are few tasks.
  constexpr int64_t most_owners = 16;
  const int64_t owners = std::min(row_blocks(call.input.rows, call.input.cols).parts, most_owners);
  for_each_task(pool, owners, [&](int64_t owner) {
    for (int64_t row = 0; row < call.input.rows; ++row) {
      const int64_t index = *call.indices.row<int32_t>(row);
      const int64_t target = index - call.first;
      if (index != call.ignored && Range{0, call.table.rows}.contains(target) && target % owners == owner)
        add_matrix(row_of(call.input, row), row_of(call.table, target));
    }
  });
}

}  // namespace troupe::cpu
