// Kernels on plain matrices: products, sums and moving rows.
#pragma once

#include "core/view.hpp"

namespace troupe::kernel {

// c = a·b + bias, or c += a·b with `accumulate`. After the transposes a is [m, k] and b is [k, n].
// Any of m, n and k may be zero.
struct Matmul {
  static constexpr const char* name = "matmul";
  View a;
  bool transpose_a = false;
  View b;
  bool transpose_b = false;
  View c;
  View bias;  // [1, n]; optional, and never with `accumulate`.
  bool accumulate = false;
};

// sum += the sum of input's rows.
struct ColumnSum {
  static constexpr const char* name = "column sum";
  View input;  // [rows, cols]
  View sum;    // [1, cols]
};

// sum += input, for equal shapes in f32 or f64.
struct Add {
  static constexpr const char* name = "add";
  View input;
  View sum;
};

// output = input, for equal shapes with any strides.
struct Copy {
  static constexpr const char* name = "copy";
  View input;
  View output;
};

// output[i] = table[indices[i] - first], or zeros if this part of the table lacks that row.
struct GatherRows {
  static constexpr const char* name = "gather rows";
  View table;  // Rows `first` onwards of the whole table.
  int64_t first = 0;
  View indices;  // [count, 1] i32
  View output;   // [count, cols]
};

// table[indices[i] - first] += input[i], in order of i, for the rows that this part of the table has.
struct ScatterRows {
  static constexpr const char* name = "scatter rows";
  View input;            // [count, cols]
  View indices;          // [count, 1] i32
  int64_t ignored = -1;  // An index that adds nothing.
  View table;
  int64_t first = 0;
};

}  // namespace troupe::kernel
