// The only dimensions that vary at run time.
#pragma once

#include <algorithm>
#include <cstdint>

namespace troupe {

// The size of a micro-batch, or the most that any micro-batch of a job holds.
struct BatchShape {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t targets = 0;
  int64_t longest = 0;  // The tokens in the longest document.
  int64_t widest = 0;   // In a pass: the most tokens that any data rank has in it.

  // The smallest capacity that holds this shape and `other`.
  BatchShape widened(const BatchShape& other) const {
    return {std::max(tokens, other.tokens), std::max(documents, other.documents),
            std::max(targets, other.targets), std::max(longest, other.longest)};
  }

  bool operator==(const BatchShape&) const = default;
};

// Where the data stands after a step.
struct Cursor {
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t rows = 0;  // Consumed of that epoch's order.

  bool operator==(const Cursor&) const = default;
};

// All that planning needs to know of a job's data.
struct Workload {
  int64_t train_rows = 0;
  int64_t eval_rows = 0;
  BatchShape train_capacity;
  BatchShape eval_capacity;
  Cursor origin;       // Where in its data the job starts or resumes.
  bool trains = true;  // If not, all weights are frozen, and there are only held-out rows.
};

}  // namespace troupe
