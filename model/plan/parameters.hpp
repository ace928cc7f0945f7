// A rank's parameters: which boxes of the model's tensors they are, and where they lie in their units.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/mesh.hpp"
#include "core/buffer.hpp"
#include "core/partition.hpp"
#include "io/weights/tensor_files.hpp"
#include "kernels/lean_update.hpp"
#include "kernels/packed.hpp"

namespace troupe {

// This rank's box of one tensor of the Hugging Face model.
struct Piece {
  TensorInfo tensor;
  Box box;
};

// "model.norm" for "model.norm.weight".
inline std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

// The multiple to which about so many features are cut or padded. Tensor cores need rows of whole 16 bytes,
// and gain a little more from whole 128.
constexpr int64_t feature_grain(int64_t features) { return features >= 1024 ? 64 : 8; }

// The multiple at which every layout cuts so many features, if moments are in 8 bits: as large as a block may
// be, as long as eight tensor ranks can each have one.
constexpr int64_t moment_grain(int64_t features) {
  int64_t grain = 1 << kernel::Segment::most_block_bits;
  while (grain > 1 && (features % grain != 0 || features < 8 * grain)) grain /= 2;
  return grain;
}

enum class UpdateRule { adamw, adamw_8bit, rmsprop, sgd, frozen };

// How a unit's weights are kept, shared and changed. The shard owner, the optimizer and the planner read
// this, and no family or kernel does.
struct UnitKind {
  UpdateRule rule = UpdateRule::adamw;
  DType storage = DType::f32;         // Of the working weights.
  GroupKind group = GroupKind::data;  // The unit is sharded and reduced over it.
  bool pure = false;                  // All is bf16 and rounded stochastically, and there are no masters.

  // A frozen unit has no gradient and no optimizer state, and is never saved.
  bool frozen() const { return rule == UpdateRule::frozen; }

  // Its kernels are those of kernels/lean_update.hpp.
  bool is_lean() const { return !frozen() && (pure || rule == UpdateRule::adamw_8bit); }

  // The numbers that the optimizer keeps for each weight. StateLayout has their bytes.
  int64_t moments() const {
    if (rule == UpdateRule::rmsprop) return 1;
    return rule == UpdateRule::adamw || rule == UpdateRule::adamw_8bit ? 2 : 0;
  }
  int64_t masters() const { return frozen() || pure || storage == DType::f32 ? 0 : 1; }

  // Of the resident gradient, and of moments that are not in 8 bits. Compute always writes f32 gradients.
  DType state_type() const { return pure ? DType::bf16 : DType::f32; }

  auto operator<=>(const UnitKind&) const = default;
};

// A matrix or vector as kernels see it. Its pieces follow each other in memory, which is how the query,
// key and value projections become one matmul.
struct Parameter {
  enum class Role {
    linear,              // [outputs, inputs]
    transposed_linear,   // [inputs, outputs]
    vocabulary,          // A row for each token id, then rows of zeros up to the feature grain.
    table,               // Any other matrix that is no linear module's, such as a router's.
    experts,             // Each expert's [outputs, inputs], one below the other.
    transposed_experts,  // Likewise, of [inputs, outputs].
    bias,
    norm,
    vector,    // Any other one-dimensional weight. Unlike those two, it has weight decay.
    constant,  // One-dimensional, and saved with the model, but no update changes it.
    lora_a,
    lora_b,
  };

  std::vector<Piece> pieces;
  Role role = Role::linear;
  // Every rank of the tensor group holds all of it. Each sees only some of the tokens, heads or output
  // gradient, so their gradients must be summed.
  bool replicated = false;
  bool optional = false;  // It belongs to a head, and starts afresh if the model's files lack it.
  std::string copy_of;    // The tensor that it starts as if the files lack its own.
  int64_t column_grain =
      0;  // Every layout cuts its tensors' columns at multiples of this. Zero if none cuts them.

  UnitKind kind;
  // If present, the storage is u8, with a packed row for each output of each piece, even of a transposed one.
  // `cols` are then a row's bytes.
  kernel::PackedFormat packing;
  int64_t rows = 0;
  int64_t cols = 0;
  int unit = 0;
  int64_t offset = 0;

  int64_t size() const;  // Of the pieces.
  bool is_linear() const { return role == Role::linear || role == Role::transposed_linear; }
  bool is_factor() const { return role == Role::lora_a || role == Role::lora_b; }
  bool is_transposed() const { return role == Role::transposed_linear || role == Role::transposed_experts; }
  bool is_experts() const { return role == Role::experts || role == Role::transposed_experts; }
  bool is_decayed() const { return role != Role::bias && role != Role::norm && role != Role::constant; }
  bool is_matrix() const { return is_decayed() && role != Role::vector; }

  // Sets `packing`, the storage and the shape.
  void pack(kernel::Codes codes, bool nested);

  View view_in(View unit_memory) const {
    return unit_memory.elements({offset, offset + rows * cols}).reshaped(rows, cols);
  }
};

// One block's parameters in a flat buffer: what ZeRO shards, gathers and reduces. They are ordered so that
// the replicated ones form one range and the decayed ones another. The padding between them stays zero.
// A block has a unit for each kind among its parameters.
struct Unit {
  // Parameters and shards start at multiples of this, which is aligned for 16-bit elements too.
  static constexpr int64_t grain = buffer_alignment / 2;

  int64_t size = 0;
  int64_t constants = 0;  // So many elements at its start never change, even if all weights decay.
  Range replicated;
  Range decayed;
  UnitKind kind;
  std::vector<kernel::Segment> segments;  // If it is lean: one for each piece. The last one has no end.

  int64_t bytes(Range elements) const { return elements.size() * size_of(kind.storage); }
};

// A box of a tensor, and the consecutive elements of a unit that hold it.
struct Fragment {
  const TensorInfo* tensor = nullptr;
  Box box;
  Range elements;
};

struct Parameters {
  std::vector<Parameter> all;
  std::vector<Unit> units;  // The trained ones in order of first use, then the frozen ones.

  // Takes each parameter's `unit` as its block. Gives every parameter its unit and offset, and every unit its
  // size, ranges and segments.
  void lay_out();

  std::span<const Unit> trained_units() const;

  int64_t count() const;
  int64_t trained_count() const;

  // The module that holds the unit's tensors, or else its first one: "model.layers.3".
  std::string name_of(int unit) const;

  // The whole tensors that are trained and saved, in order of first use.
  std::vector<TensorInfo> tensors() const;

  // What a range of a unit holds, in order. No fragment has more than `largest` elements.
  std::vector<Fragment> fragments(int unit, Range elements, int64_t largest) const;
};

}  // namespace troupe
