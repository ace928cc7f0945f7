// A rank's parameters: which boxes of the model's tensors they are, and where they lie in their units.
#pragma once

#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "core/partition.hpp"
#include "io/weights/tensor_files.hpp"

namespace troupe {

// This rank's box of one tensor of the Hugging Face model.
struct Piece {
  TensorInfo tensor;
  Box box;
};

// A matrix or vector as kernels see it. Its pieces follow each other in memory, which is how the query,
// key and value projections become one product.
struct Parameter {
  enum class Role { matrix, bias, norm };

  std::vector<Piece> pieces;
  Role role = Role::matrix;
  // Every rank of the tensor group holds all of it. Each sees only some of the tokens, heads or output
  // gradient, so their gradients must be summed.
  bool replicated = false;

  int64_t rows = 0;
  int64_t cols = 0;
  int unit = 0;
  int64_t offset = 0;

  View view_in(View unit_memory) const {
    return unit_memory.elements({offset, offset + rows * cols}).reshaped(rows, cols);
  }
};

// One block's parameters in a flat buffer: what ZeRO shards, gathers and reduces. They are ordered so that
// the replicated ones form one range and the decayed ones another. The padding between them stays zero.
struct Unit {
  // Parameters and shards start at multiples of this, which is aligned for 16-bit elements too.
  static constexpr int64_t grain = buffer_alignment / 2;

  int64_t size = 0;
  Range replicated;
  Range decayed;
};

// A box of a tensor, and the consecutive elements of a unit that hold it.
struct Fragment {
  const TensorInfo* tensor = nullptr;
  Box box;
  Range elements;
};

struct Parameters {
  std::vector<Parameter> all;
  std::vector<Unit> units;  // In order of first use.

  // Gives every parameter its offset, and every unit its size and ranges.
  void lay_out();

  int64_t count() const;

  // The module that holds the unit's tensors, or else its first one: "model.layers.3".
  std::string name_of(int unit) const;

  // The model's whole tensors, in order of first use.
  std::vector<TensorInfo> tensors() const;

  // What a range of a unit holds, in order. No fragment has more than `largest` elements.
  std::vector<Fragment> fragments(int unit, Range elements, int64_t largest) const;
};

}  // namespace troupe
