// Sequences that a driver makes up itself, where a command's rows do not lie in a store as they are trained
// on.
#pragma once

#include <vector>

#include "core/batch_shape.hpp"
#include "core/partition.hpp"
#include "core/random.hpp"

namespace troupe {

// Where the sampler keeps a sequence between passes, as kernels/sampling.hpp describes it.
struct CachePlace {
  std::vector<int32_t> pages;
  int32_t first = 0;  // The place of position 0 in the first page.
  int32_t from_slot = -1;
  int32_t to_slot = 0;
};

struct Document {
  std::vector<int32_t> ids;
  Range targets;                // The tokens whose next token is predicted, or a score head's one token.
  std::vector<int32_t> labels;  // For each token, if they are not the next ids.

  // So many tokens come before every target, and other documents may begin with them too. They have dropout
  // keys of their own, so that no result depends on which documents share a micro-batch.
  int64_t prompt = 0;
  bool repeats_prompt = false;  // They are those of the document before this one.
  RandomKey prompt_key{0};
  RandomKey key{0};

  std::vector<float> facts;   // RowRules::facts of them.
  std::vector<float> values;  // RowRules::values for each target.

  // In sampling. A document with a target is one token, and such documents come last.
  int64_t first_position = 0;
  CachePlace cache;
  int64_t sequence = 0;  // The sampler's number for a completion that it serves.
};

struct GivenBatches {
  std::vector<std::vector<Document>> turns;  // A micro-batch of each data rank, and then their next.
  bool shares_prompts = false;               // A repeated prompt is computed once in a micro-batch.
  bool samples = false;
  bool continues = false;  // The round before sampled from the same weights.

  BatchShape shape_of(int64_t turn) const;
  BatchShape totals() const;  // Its tokens count a shared prompt each time.
  int64_t documents_before(int64_t turn) const;
};

}  // namespace troupe
