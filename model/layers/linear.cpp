#include "model/layers/linear.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "model/layers/linear_layer.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// No cut may fall inside a block of 8-bit moments.
int64_t least_grain(const Graph& graph, int64_t total) {
  return graph.options().rule == UpdateRule::adamw_8bit ? moment_grain(total) : 1;
}

}  // namespace

Projection::Projection(std::string module, Features features, int64_t sections)
    : name(std::move(module)), outputs(sections * features.total), runs{{0, outputs}}, grain(features.grain) {
  if (features.own.size() == features.total) return;
  runs.resize(sections);
  for (int64_t section = 0; section < sections; ++section)
    runs[section] = features.own.shifted(section * features.total);
}

Projection::Projection(std::string module, int64_t total, std::vector<Range> own)
    : name(std::move(module)), outputs(total), runs(std::move(own)) {}

int64_t Projection::width() const {
  int64_t sum = 0;
  for (const Range run : runs) sum += run.size();
  return sum;
}

void require_one_each(const Graph& graph, int64_t total, std::string_view what) {
  if (graph.tensor().size > total) {
    throw InputError(
        "tensor_parallel_size {} exceeds the model's {} {}; {}, and raise sequence_parallel_size",
        graph.tensor().size, total, what, total > 1 ? fmt::format("use {} or fewer", total) : "leave it out");
  }
}

Partition feature_shares(const Graph& graph, int64_t total) {
  const int64_t share = total / graph.tensor().size;
  return {total, graph.tensor().size,
          std::max(least_grain(graph, total), share >= feature_grain(share) ? feature_grain(share) : 1)};
}

Features split_features(const Graph& graph, int64_t total, std::string_view what) {
  require_one_each(graph, total, what);
  const int64_t least = least_grain(graph, total);
  if (graph.tensor().size > total / least) {
    throw InputError(
        "tensor_parallel_size {} exceeds the {} blocks of 8-bit moments in the model's {} {}; use {} or "
        "fewer, or optim adamw_torch",
        graph.tensor().size, total / least, total, what, total / least);
  }
  return {total, feature_shares(graph, total)[graph.tensor().index], least};
}

Value column_linear(Graph& graph, Value input, const std::vector<Projection>& projections,
                    LinearStyle style) {
  const LinearLayer layer(graph, all_features(input.width()), projections, style, Placement::split_columns);
  return layer(graph, gather_tokens(graph, input));
}

Value row_linear(Graph& graph, Value input, const std::string& name, Features inputs, int64_t outputs,
                 LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::split_columns && input.width() == inputs.own.size());
  const LinearLayer layer(graph, inputs, {{name, all_features(outputs)}}, style, Placement::partial);
  return scatter_tokens(graph, layer(graph, input));
}

Value token_linear(Graph& graph, Value input, const std::string& name, int64_t outputs, LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens);
  const LinearLayer layer(graph, all_features(input.width()), {{name, all_features(outputs)}}, style,
                          Placement::split_tokens);
  return layer(graph, input);
}

Value head_linear(Graph& graph, Value input, const std::string& name, int64_t outputs, LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::replicated);
  const LinearLayer layer(graph, all_features(input.width()), {{name, all_features(outputs)}}, style,
                          Placement::replicated);
  return layer(graph, input);
}

}  // namespace troupe
