// The embeddings and the table of a language model's head, with the vocabulary split over the tensor group.
#pragma once

#include <string>

#include "model/layers/linear.hpp"
#include "model/layers/lora.hpp"

namespace troupe {

// A [vocabulary, hidden] matrix, of which this rank has the rows `ids.own`.
struct TokenTable {
  std::string name;
  Weight weight;
  Features ids;
  // Of a head.
  std::optional<LoraFactors> factors;
  std::optional<int> tenant_site;
};

TokenTable token_table(Graph& graph, const std::string& name, int64_t vocabulary_size, int64_t hidden_size);

// Begins the head's unit, and returns its table. If `tied`, that is the embedding, unless an adapter trains
// one of the two in full or adapts the head. The head is then a copy, which a merge can change alone.
TokenTable begin_head(Graph& graph, const TokenTable& embedding, const std::string& name, bool tied);

// -> split_tokens. As in PyTorch, the row of `padding_id` gets no gradient from the look-up.
Value embed(Graph& graph, const TokenTable& table, std::optional<int64_t> padding_id);

// split_tokens -> split_tokens. Adds a row of a small table to each token: that of its position or its type.
Value add_positions(Graph& graph, Value input, const std::string& name, int64_t positions);
Value add_token_types(Graph& graph, Value input, const std::string& name, int64_t types);

// RoBERTa's positions count only the tokens that are no padding, from `padding_id` + 1. Padding takes the row
// `padding_id`, which gets no gradient.
Value add_unpadded_positions(Graph& graph, Value input, const std::string& name, int64_t rows,
                             int64_t padding_id);

}  // namespace troupe
