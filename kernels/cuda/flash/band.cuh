// Who meets whom: a query sees the keys of its document that lie in a band around it. Causal attention and
// windows, on either side, only narrow the band.
#pragma once

#include <algorithm>

#include "kernels/attention.hpp"
#include "kernels/cuda/launch.cuh"

namespace troupe::cuda::flash {

// [begin, end), which may be empty or reversed.
struct Interval {
  __device__ bool contains(int token) const { return begin <= token && token < end; }
  __device__ bool empty() const { return end <= begin; }

  int begin;
  int end;
};

struct Band {
  explicit Band(const kernel::Attention& call)
      : offsets(call.pattern.offsets),
        keys(static_cast<int>(call.key.rows)),
        before(call.pattern.window > 0 ? static_cast<int>(std::min(call.pattern.window - 1, call.key.rows))
                                       : keys),
        after(call.pattern.causal ? 0 : before) {}

  // Both ends of these two grow with the token.
  __device__ Interval keys_of(int query, Interval document) const {
    return {std::max(document.begin, query - before), std::min(document.end, query + after + 1)};
  }
  __device__ Interval queries_of(int key, Interval document) const {
    return {std::max(document.begin, key - after), std::min(document.end, key + before + 1)};
  }

  View offsets;
  int keys;
  int before;  // How far a query sees to either side of itself.
  int after;
};

// Finds the documents of tokens that come in rising order.
class DocumentCursor {
 public:
  __device__ DocumentCursor(const Band& band, int token) : band_(band) {
    for (int last = static_cast<int>(band.offsets.rows) - 1; last - index_ > 1;) {
      const int middle = (index_ + last) / 2;
      const bool reached = start_of(middle) <= token;
      index_ = reached ? middle : index_;
      last = reached ? last : middle;
    }
    document_ = {start_of(index_), start_of(index_ + 1)};
  }

  __device__ Interval move_to(int token) {
    while (document_.end <= token) document_ = {document_.end, start_of(++index_ + 1)};
    return document_;
  }

 private:
  __device__ int start_of(int document) const {
    return document < band_.offsets.rows - 1 ? *band_.offsets.row<int32_t>(document) : band_.keys;
  }

  const Band& band_;
  int index_ = 0;
  Interval document_;
};

}  // namespace troupe::cuda::flash
