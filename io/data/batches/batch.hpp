// A micro-batch as one block of memory, so that one broadcast and one copy move it. It has no padding.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/batch_shape.hpp"
#include "core/document.hpp"
#include "core/random.hpp"
#include "core/view.hpp"
#include "io/data/batches/token_store.hpp"

namespace troupe {

struct BatchHeader {
  uint64_t checksum = 0;  // Of all the rest of the block.
  int64_t round = 0;
  int64_t micro_batch = 0;
  int64_t widest = 0;          // As in BatchShape.
  int64_t first_document = 0;  // Among the round's, if they are given.
  BatchShape shape;
  BatchShape round_totals;  // Over all ranks and micro-batches of the step or evaluation.
};

// A number that an objective needs of each target. `row` is a place in the store, and `position` one in
// `ids`.
using TargetColumn = std::function<float(int64_t row, std::span<const int32_t> ids, int64_t position)>;

// How a classifier's rows, and given documents, go into a batch.
struct RowRules {
  int64_t values = 0;  // The numbers that each target has. Zero if it has only a label.
  // A row's target is at its last token that is no padding, and not at its first.
  bool scores_last_token = false;
  // Positions count the tokens that are no padding, from padding_id + 1. Padding has the position padding_id.
  bool positions_skip_padding = false;
  std::optional<int64_t> padding_id;

  bool is_given = false;  // Batches are made of Documents.
  int64_t facts = 0;      // The numbers that each of those has.
  int64_t pages = 0;      // The most that one has in the sampler's cache.
};

// The token of a classifier's row whose scores count.
int32_t scored_position(const RowRules& rules, std::span<const int32_t> ids);

// Every view is i32, except `columns`, `values` and `facts`.
struct BatchViews {
  View ids;        // [tokens]
  View positions;  // [tokens]: from 0 in each document.
  View offsets;  // [documents + 1]: where each document starts, then their end. Shared tokens count in each.
  View target_tokens;  // [targets]: the tokens whose next token is predicted, ascending.
  View labels;         // [targets]: what they predict. A classifier has one target in each row.
  View types;          // [tokens]: which sentence of a pair each is in.
  View keys;           // [tokens]: random bits for dropout, from the step, the row and the position alone.
  View target_keys;    // [targets]: those of the target tokens.
  View columns;        // [targets, columns] f32: those that the objective declares.
  View values;         // [targets, RowRules::values] f32
  int64_t first_target = 0;  // Of the whole micro-batch, where these are one sequence rank's targets.

  // Of given documents.
  View target_offsets;    // [documents + 1]: the first target of each, then the micro-batch's count.
  View target_documents;  // [targets]
  View facts;             // [documents, RowRules::facts] f32

  // If they share prompts.
  View originals;  // [unshared]: the token that stands for each token of each document.
  View copies;     // [tokens]: where each first occurs among those.

  // In sampling, as kernels/sampling.hpp takes them.
  View places;  // [tokens]
  View slots;   // [documents, 2]
  View spans;   // [decoded, 2]
  View pages;   // [decoded, RowRules::pages]
};

// Where the parts lie in a block of i32, for a given capacity.
class BatchLayout {
 public:
  explicit BatchLayout(BatchShape capacity, std::vector<TargetColumn> columns = {}, RowRules rules = {})
      : capacity_(capacity), columns_(std::move(columns)), rules_(rules) {}

  int64_t elements() const;

  // The block may be in device memory.
  BatchViews views(View block, BatchShape shape) const;

  // Fills a host block from these rows, and completes the header with their shape and the checksum.
  void fill(View block, BatchHeader header, const TokenStore& store, std::span<const int64_t> rows,
            RandomKey step_key = RandomKey(0)) const;

  // Likewise, from one turn of given documents.
  void fill(View block, BatchHeader header, const GivenBatches& given, int64_t turn) const;

  // Which of a host block's targets lie among these tokens.
  Range targets_among(View block, Range tokens) const;

  static BatchHeader header_of(View block);
  static uint64_t checksum_of(View block);

 private:
  // Also returns the elements that they take.
  std::pair<BatchViews, int64_t> lay_out(View block, BatchShape shape) const;

  BatchShape capacity_;
  std::vector<TargetColumn> columns_;
  RowRules rules_;
};

BatchShape shape_of(const TokenStore& store, std::span<const int64_t> rows);

}  // namespace troupe
