// Kernels on plain matrices: matmuls, sums and moving rows.
#pragma once

#include "core/view.hpp"
#include "kernels/index_check.hpp"

namespace troupe::kernel {

// Several matmuls of one shape. A step is the distance in elements from one matmul's operand to the next's.
struct MatmulBatch {
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t c_step = 0;
};

// c = a·b + bias, or c += a·b with `accumulate`. After the transposes a is [m, k] and b is [k, n].
// Any of m, n and k may be zero.
struct Matmul {
  static constexpr const char* name = "matmul";
  View a;
  bool transpose_a = false;
  View b;
  bool transpose_b = false;
  View c;     // May be f32 whatever a and b are.
  View bias;  // [1, n]; optional, and never with `accumulate`.
  bool accumulate = false;
  float scale = 1;    // Multiplies a·b. It is 1 with a bias or `accumulate`.
  MatmulBatch batch;  // The operands above are the first matmul's. A batch has no bias.

  constexpr int64_t depth() const { return transpose_a ? a.rows : a.cols; }  // k

  constexpr Matmul member(int64_t index) const {
    Matmul one = *this;
    one.a.data = a.at(index * batch.a_step);
    one.b.data = b.at(index * batch.b_step);
    one.c.data = c.at(index * batch.c_step);
    one.batch = {};
    return one;
  }
};

// sum += the sum of input's rows.
struct ColumnSum {
  static constexpr const char* name = "column sum";
  View input;  // [rows, cols]
  View sum;    // [1, cols] f32
};

// Sets `flag` to NaN if some element is not finite, and otherwise leaves it.
struct FlagNonFinite {
  static constexpr const char* name = "flag non-finite";
  View input;
  View flag;  // One f64.
};

// sum += input, for equal shapes in f32 or f64.
struct Add {
  static constexpr const char* name = "add";
  View input;
  View sum;
};

// output = input, for equal shapes with any strides, converting among f32, bf16 and f16.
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
  IndexCheck check;
};

// table[indices[i] - first] += input[i], in order of i, for the rows that this part of the table has.
struct ScatterRows {
  static constexpr const char* name = "scatter rows";
  View input;            // [count, cols]
  View indices;          // [count, 1] i32
  int64_t ignored = -1;  // An index that adds nothing.
  View table;            // May be f32 whatever the input is. If it is not, no index occurs twice.
  int64_t first = 0;
};

}  // namespace troupe::kernel
