// Linear layers, split over the tensor group. A column layer and then a row layer need no collective
// between them. Names are those of Hugging Face modules, without ".weight". A layer that the graph's adapter
// names gains its LoRA factors.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

// A layer's split dimension, and this rank's share of it.
struct Features {
  int64_t total = 0;
  Range own;
  int64_t grain = 0;  // Every layout cuts them at multiples of this. Zero if none cuts them.
};

// Throws InputError, naming `what`, if `total` is less than the number of tensor ranks.
void require_one_each(const Graph& graph, int64_t total, std::string_view what);

// Splits `total` features evenly, in whole grains if each rank can have one. Throws like require_one_each.
Features split_features(const Graph& graph, int64_t total, std::string_view what);

// What that gives each tensor rank.
Partition feature_shares(const Graph& graph, int64_t total);

struct LinearStyle {
  bool bias = false;
  bool transposed = false;  // Its weight is [inputs, outputs], as GPT-2's are.
  bool is_router = false;   // PyTorch has no nn.Linear for it, so it is never quantised.
};

// A linear module, and which of its outputs this rank computes.
struct Projection {
  // The module has `sections` runs of these features, as a fused query, key and value do.
  Projection(std::string module, Features features, int64_t sections = 1);
  // The result has these runs of the module's outputs, in this order.
  Projection(std::string module, int64_t total, std::vector<Range> own);

  int64_t width() const;  // Of the runs.

  std::string name;
  int64_t outputs = 0;
  std::vector<Range> runs;
  int64_t grain = 0;  // As in Features.
};

// split_tokens -> split_columns. The projections' outputs lie side by side, and are one matmul if they can
// be.
Value column_linear(Graph& graph, Value input, const std::vector<Projection>& projections, LinearStyle style);

// split_columns -> split_tokens
Value row_linear(Graph& graph, Value input, const std::string& name, Features inputs, int64_t outputs,
                 LinearStyle style);

// split_tokens -> split_tokens, for a small layer of which every tensor rank holds all.
Value token_linear(Graph& graph, Value input, const std::string& name, int64_t outputs,
                   LinearStyle style = {});

// replicated -> replicated, on a classifier's rows. A model's files may lack its weights.
Value head_linear(Graph& graph, Value input, const std::string& name, int64_t outputs,
                  LinearStyle style = {.bias = true});

}  // namespace troupe
