// The only dimensions that vary at run time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tenancy.hpp"

namespace troupe {

// The size of a micro-batch, or the most that any micro-batch of a job holds.
struct BatchShape {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t targets = 0;
  int64_t longest = 0;  // The tokens in the longest document.
  int64_t widest = 0;   // In a pass: the most tokens that any data rank has in it.
  // If documents share their first tokens, `tokens` counts those once, and this in each document. Else zero.
  int64_t unshared = 0;
  int64_t decoded =
      0;  // In sampling, the last so many documents are one token each, and continue a sequence.

  int64_t tokens_in_documents() const { return std::max(tokens, unshared); }

  // The smallest capacity that holds this shape and `other`.
  BatchShape widened(const BatchShape& other) const {
    return {std::max(tokens, other.tokens),
            std::max(documents, other.documents),
            std::max(targets, other.targets),
            std::max(longest, other.longest),
            0,
            std::max(unshared, other.unshared),
            std::max(decoded, other.decoded)};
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

// What one data rank's sampler has room for.
struct SamplerSize {
  static constexpr int64_t page_size = 16;  // In tokens.

  int64_t sequences = 0;       // At one time. Zero if the job does not sample.
  int64_t longest = 0;         // The tokens of a prompt and its completion.
  int64_t prefill = 0;         // The prompts' tokens in a pass.
  int64_t pages = 0;           // Of the key/value cache.
  int64_t slots = 0;           // For the states of recurrent layers.
  bool holds_weights = false;  // Sharded weights are gathered once, and not for each token.

  // A sequence's first page may be almost empty.
  int64_t pages_in_sequence() const { return sequences > 0 ? (longest + 2 * page_size - 2) / page_size : 0; }
  BatchShape capacity() const {
    return {prefill + sequences, 2 * sequences, sequences, longest, 0, 0, sequences};
  }

  bool operator==(const SamplerSize&) const = default;
};

// All that planning needs to know of a job's data.
struct Workload {
  int64_t train_rows = 0;
  int64_t eval_rows = 0;
  BatchShape train_capacity;
  BatchShape eval_capacity;
  Cursor origin;       // Where in its data the job starts or resumes.
  bool trains = true;  // If not, all weights are frozen, and there are only held-out rows.
  SamplerSize sampler;
  int64_t round_documents = 0;  // The most documents whose results a driver gets from one round.
  TenantRoom tenants;
};

}  // namespace troupe
