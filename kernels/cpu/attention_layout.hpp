// How attention is cut into tasks, and which keys each query sees.
//
// The queries that share a key/value head are numbered token by token, then head by head. Consecutive ones
// form a panel, with one query in each vector lane, so a softmax never reduces across lanes. Panels run
// straight across documents, which keeps them full however short those are. A hidden key weighs exactly zero,
// so only a value that is not finite can reach a neighbouring document. Batch-invariant kernels make a call
// of each document instead.
#pragma once

#include <array>
#include <deque>

#include "kernels/attention.hpp"

namespace troupe::cpu {

// The width of a panel depends on the instruction set.
constexpr int64_t widest_panel = 64;
constexpr int64_t most_block_queries = 512;

// Tiles of keys start at multiples of this.
constexpr int64_t tile_height = 64;

struct Panel {
  int64_t size = 0;
  Range keys;         // The keys that any query sees.
  Range common_keys;  // The keys that every query sees.
  // Per query. The lanes past `size` see no key.
  std::array<int32_t, widest_panel> token{};
  std::array<int32_t, widest_panel> head{};
  std::array<int32_t, widest_panel> first_key{};
  std::array<int32_t, widest_panel> end_key{};
  std::array<uint32_t, widest_panel> noise{};  // Only with dropout: the state of RandomBits indexed by key.
};

// One task's queries. Its panels share each tile of keys while that is in the cache.
struct QueryBlock {
  int64_t key_head = 0;
  Range heads;    // The query heads that read it.
  Range queries;  // Empty if the group is partial and has fewer blocks than the others.

  int64_t panels(int64_t width) const { return ceil_div(queries.size(), width); }
};

class AttentionLayout {
 public:
  explicit AttentionLayout(const kernel::Attention& call);

  int64_t key_heads() const { return key_heads_; }
  int64_t tasks() const { return key_heads_ * blocks_per_head_; }
  Range query_heads(int64_t key_head) const;

  // The last tokens come first, as they see the most keys. Task t + key_heads() has the queries before t's.
  QueryBlock block(int64_t task) const;
  Panel panel(const QueryBlock& block, int64_t index, int64_t width) const;

  // The tiles that hold the keys which the block sees.
  Range tiles(const QueryBlock& block) const;
  Range keys_of_tile(int64_t tile) const;

 private:
  int64_t offset(int64_t document) const { return *call_.pattern.offsets.row<int32_t>(document); }
  int64_t document_of(int64_t token) const;
  Range keys_of_document(int64_t document) const;
  Range keys_seen(int64_t token, int64_t document) const;

  const kernel::Attention& call_;
  int64_t heads_;
  int64_t key_heads_;
  int64_t block_size_;
  int64_t blocks_per_head_;
};

// A call as one part, or as one for each document that has tokens. The parts' tasks form one list.
class AttentionParts {
 public:
  enum class Cut { none, by_document };

  // It points into itself, so it stays where it is made.
  struct Part {
    Part(const kernel::AttentionBackward& whole, Cut cut, Range tokens, int64_t first);
    Part(const Part&) = delete;
    Part& operator=(const Part&) = delete;

    std::array<int32_t, 2> offsets;
    kernel::AttentionBackward call;
    AttentionLayout layout;
    int64_t first_task;
  };

  // For the forward pass, the call has only its `forward`.
  AttentionParts(const kernel::AttentionBackward& call, Cut cut);

  int64_t tasks() const { return parts_.back().first_task + parts_.back().layout.tasks(); }
  const Part& part_of(int64_t task) const;

 private:
  std::deque<Part> parts_;
};

// For a call that has sinks.
float sink_of(const kernel::Attention& call, int64_t head);

}  // namespace troupe::cpu
