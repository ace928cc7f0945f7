// Finds documents and their chunks from the offsets, which only the device can read.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/delta_chunks.hpp"

namespace troupe::cuda::delta {

constexpr int chunk_size = kernel::delta_chunk_size;

struct Tokens {
  __device__ int count() const { return end - begin; }

  int begin;
  int end;
};

__device__ inline Tokens document_at(const View& offsets, int index) {
  return {*offsets.row<int32_t>(index), *offsets.row<int32_t>(index + 1)};
}

// The last document for which `reached` holds. It must hold for all before that one.
template <class Predicate>
__device__ __forceinline__ int last_document(const View& offsets, Predicate reached) {
  int first = 0;
  for (int end = static_cast<int>(offsets.rows) - 1; end - first > 1;) {
    const int middle = (first + end) / 2;
    const bool holds = reached(middle, *offsets.row<int32_t>(middle));
    first = holds ? middle : first;
    end = holds ? end : middle;
  }
  return first;
}

struct Chunk {
  __device__ Chunk(Tokens of, int index)
      : document(of),
        begin(of.begin + index * chunk_size),
        count(std::min(of.end - begin, int{chunk_size})) {}

  __device__ bool has_earlier() const { return begin > document.begin; }
  __device__ bool has_later() const { return begin + count < document.end; }

  Tokens document;
  int begin;
  int count;  // Not positive for a chunk past the document's end.
};

// A grid over chunks has a slot for each that the documents could have. Document d's start at slot
// d + its first token / chunk_size.
inline int64_t chunk_slots(const View& offsets, int64_t tokens) {
  return tokens / chunk_size + offsets.rows - 1;
}

__device__ inline Chunk chunk_in_slot(const View& offsets, int slot) {
  const int index = last_document(
      offsets, [slot](int document, int start) { return document + start / chunk_size <= slot; });
  const Tokens document = document_at(offsets, index);
  return {document, slot - index - document.begin / chunk_size};
}

}  // namespace troupe::cuda::delta
