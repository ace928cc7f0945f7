// All of a tenant's state on one rank as one block of bytes, which can move between the device, the host and
// the disk.
#pragma once

#include "kernels/update.hpp"
#include "model/plan/tenants.hpp"

namespace troupe {

// The block of an adapter in training has its update's state, masters, moments and gradient, and then its
// working weights if those are not the masters. Any other has only working weights.
class AdapterMemory {
 public:
  static constexpr int64_t states = 3;  // The masters and two moments.

  AdapterMemory(const AdapterLayout& layout, DType dtype, bool is_trained)
      : size_(layout.size()), dtype_(dtype), is_trained_(is_trained) {}

  // A block takes no more than so many blocks of an adapter in training whose rank is 1.
  static int64_t pool_ranks_of(const AdapterStart& start) {
    return start.is_trained ? start.shape.rank : ceil_div(start.shape.rank, states + 1);
  }

  int64_t bytes() const {
    return shares_masters() ? bytes_with_states(states + 1) : weights_offset() + size_of(dtype_) * size_;
  }
  int64_t bytes_with_states(int64_t count) const {
    return buffer_alignment + count * size_of(DType::f32) * size_;
  }
  bool shares_masters() const { return is_trained_ && dtype_ == DType::f32; }

  static kernel::UpdateState* update(View block) { return block.as<kernel::UpdateState>(); }
  View state(View block, int64_t index) const {
    return View::vector(block.at(bytes_with_states(index)), DType::f32, size_);
  }
  View gradient(View block) const { return is_trained_ ? state(block, states) : View{}; }
  View weights(View block) const { return View::vector(block.at(weights_offset()), dtype_, size_); }

 private:
  static_assert(sizeof(kernel::UpdateState) <= buffer_alignment);

  int64_t weights_offset() const {
    return is_trained_ ? bytes_with_states(shares_masters() ? 0 : states + 1) : 0;
  }

  int64_t size_;
  DType dtype_;
  bool is_trained_;
};

}  // namespace troupe
