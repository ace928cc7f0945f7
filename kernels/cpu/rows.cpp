// Moves rows: copies, and an embedding's lookup with its derivative.
#include <cstring>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/indices.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

View row_of(const View& view, int64_t row) { return view.row_range({row, row + 1}); }

}  // namespace

void run(ThreadPool& pool, const kernel::Copy& call) {
  for_each_box(pool, call.input.rows, call.input.cols,
               [&](Box box) { copy_matrix(box_of(call.input, box), box_of(call.output, box)); });
}

void run(ThreadPool& pool, const kernel::GatherRows& call) {
  note_first_fault(call.check, call.indices);
  for_each_row_block(pool, call.output.rows, call.output.cols, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto source =
          place_in_part(*call.indices.row<int32_t>(row), call.first, call.table.rows, call.check);
      const View output = row_of(call.output, row);
      if (source) {
        copy_matrix(row_of(call.table, *source), output);
      } else {
        std::memset(output.data, 0, output.bytes());
      }
    }
  });
}

// Each row of the table belongs to one task, which meets its inputs in order.
void run(ThreadPool& pool, const kernel::ScatterRows& call) {
  // Every task reads every index, so there are few tasks.
  constexpr int64_t most_owners = 16;
  const int64_t owners = std::min(row_blocks(call.input.rows, call.input.cols).parts, most_owners);
  for_each_task(pool, owners, [&](int64_t owner) {
    for (int64_t row = 0; row < call.input.rows; ++row) {
      const int64_t index = *call.indices.row<int32_t>(row);
      const auto target = place_in_part(index, call.first, call.table.rows);
      if (index != call.ignored && target && *target % owners == owner)
        add_matrix(row_of(call.input, row), row_of(call.table, *target));
    }
  });
}

}  // namespace troupe::cpu
