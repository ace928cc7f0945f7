// The kernels that continue many sequences at once, a token each, from what earlier passes left.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/delta.hpp"

namespace troupe::kernel {

// The tokens in a page of a key/value cache. Place p of a cache is token p % 16 of page p / 16.
constexpr int64_t cache_page_size = 16;

// One layer's keys and values. Only the two kernels below know how a page is laid out. Places that were never
// filled may hold any bits, NaNs included.
struct KeyValueCache {
  View keys;    // Contiguous [pages · cache_page_size, key/value heads · head_size].
  View values;  // As keys.
};

// Overwrites each token's place. No two tokens have the same one.
struct FillCache {
  static constexpr const char* name = "fill cache";
  View key;     // [tokens, key/value heads · head_size]
  View value;   // As key.
  View places;  // [tokens, 1] i32
  int64_t head_size = 0;
  KeyValueCache cache;
};

// Each sequence has one query, which is its last token's. That token is in the cache already. A sequence's
// result does not depend on the other sequences, or on which pages it has.
struct CachedAttention {
  static constexpr const char* name = "cached attention";
  AttentionPattern pattern;  // It has no offsets and no noise, and `longest` bounds each end - first.
  View query;                // [sequences, heads · head_size]
  KeyValueCache cache;
  View pages;  // [sequences, most pages] i32. Sequences may share pages. Those after the last are not read.
  // [sequences, 2] i32: first and end. With its pages laid end to end, the sequence has the places from
  // first, which is below cache_page_size, up to end.
  View spans;
  View output;  // As query.
  View sinks;   // As in Attention.
};

// Where recurrent layers keep each sequence's state between passes.
struct StateSlots {
  // [documents + 1, 1] i32: where each document starts, then where the last ends. Only the rows between the
  // first and the last offset are read and written.
  View offsets;
  // [documents, 2] i32: the slot that a document starts from, or -1 for zeros, and the slot that it leaves
  // its state in. Documents may start from the same slot, and a document may start from its own, but not
  // from one that another document of the call writes.
  View slots;
};

// CausalConvolution, after the inputs that a slot holds.
struct ConvolutionSteps {
  static constexpr const char* name = "convolution steps";
  StateSlots documents;
  View input;    // [tokens, channels]
  View weight;   // [channels, size]
  View output;   // As input.
  View history;  // [slots · (size - 1), channels], in the input's type.
};

// DeltaRule token by token, from the state that a slot holds.
struct DeltaSteps {
  static constexpr const char* name = "delta steps";
  StateSlots documents;
  DeltaInputs inputs;  // Its own offsets are absent.
  View output;         // As the value.
  View states;         // Contiguous [slots · value_heads · key_size, value_size] f32.
};

// Draws an id for each row. With z = the capped logit / temperature and w = exp(z - the largest z):
// - top_k keeps the ids whose w is at least the k-th largest;
// - top_p then keeps those whose w is at least t, for the largest t at which they hold that share of the sum;
// - the id with the largest w / E wins, and the lowest of equals. That is the Gumbel maximum, with
//   E = -log(1 - u) and u = (random_bits(key, 0)[id] + 1/2) / 2^32.
struct SampleTokens {
  static constexpr const char* name = "sample tokens";
  View logits;  // [rows, ids]
  View keys;    // [rows, 1] i32
  // [rows, 2] f64, overwritten: the id, and its log-softmax of z over all ids. If a logit of the row is NaN
  // or positive infinity, those are 0 and NaN.
  View drawn;
  float temperature = 1;  // Zero takes the first of the largest logits, and reports it as at temperature 1.
  int64_t top_k = 0;      // Zero for no limit.
  float top_p = 1;
  float cap = 0;  // As in LogitStatistics.
};

}  // namespace troupe::kernel
