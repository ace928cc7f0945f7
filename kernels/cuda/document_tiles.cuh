// Cuts a call's tokens into the tiles that attention's blocks own: straight across documents, or each
// document on its own, so that no sum and no NaN of one meets another's.
//
// The host cannot read the offsets, so a grid has a slot for each tile that the documents could have.
// Document d's tiles start at slot d + its first token / Size.
#pragma once

#include "core/view.hpp"
#include "kernels/cuda/launch.cuh"

namespace troupe::cuda {

struct DocumentTiles {
  // From a tile's first token to the end of its document, or of the call. It is empty for a spare slot.
  struct Rest {
    int begin;
    int end;
  };

  DocumentTiles(const Queue& queue, const View& all_offsets, int64_t all_tokens)
      : offsets(all_offsets.as<int32_t>()),
        stride(static_cast<int>(all_offsets.stride)),
        documents(queue.batch_invariant ? static_cast<int>(all_offsets.rows) - 1 : 0),
        tokens(static_cast<int>(all_tokens)) {}

  int64_t slots(int64_t size) const {
    return documents > 0 ? tokens / size + documents : ceil_div(tokens, size);
  }

  template <int Size>
  __device__ __forceinline__ Rest in_slot(int slot) const {
    if (documents == 0) return {slot * Size, tokens};
    int first = 0;
    for (int end = documents; end - first > 1;) {
      const int middle = (first + end) / 2;
      const bool reached = middle + offsets[middle * stride] / Size <= slot;
      first = reached ? middle : first;
      end = reached ? end : middle;
    }
    const int start = offsets[first * stride];
    return {start + (slot - first - start / Size) * Size, offsets[(first + 1) * stride]};
  }

  const int32_t* offsets;
  int stride;
  int documents;  // Zero if tiles run across them.
  int tokens;
};

}  // namespace troupe::cuda
