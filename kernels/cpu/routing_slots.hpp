// Finds an expert's slots, and a slot's row.
#pragma once

#include "kernels/experts.hpp"

namespace troupe::cpu {

inline Range slots_of(const View& offsets, int64_t expert) {
  return {*offsets.row<int32_t>(expert), *offsets.row<int32_t>(expert + 1)};
}

inline int64_t used_slots(const View& offsets) { return *offsets.row<int32_t>(offsets.rows - 1); }

inline int64_t slot_count(const kernel::SlotRows& source) {
  return source.rows.present() ? source.rows.rows : source.matrix.rows;
}

inline int64_t row_of_slot(const kernel::SlotRows& source, int64_t slot) {
  return source.rows.present() ? *source.rows.row<int32_t>(slot) : slot;
}

// The box's rows are slots.
inline kernel::SlotRows slots_in(const kernel::SlotRows& source, Box box) {
  const View columns = source.matrix.col_range(box.cols);
  if (source.rows.present()) return {columns, source.rows.row_range(box.rows)};
  return {columns.row_range(box.rows), {}};
}

}  // namespace troupe::cpu
