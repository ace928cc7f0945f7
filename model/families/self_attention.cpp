#include "model/families/self_attention.hpp"

#include "model/families/config_fields.hpp"
#include "model/layers/arithmetic.hpp"

namespace troupe {

SelfAttention::SelfAttention(const ModelConfig& config)
    : heads(read_heads(config)),
      style{.causal = config.flag("is_causal", true), .dropout = config.chance("attention_dropout", 0)} {}

Value SelfAttention::operator()(Graph& graph, Value input, std::optional<Value> angles,
                                const std::string& block) const {
  const std::string name = block + "self_attn.";
  const HeadFeatures features = split_heads(graph, heads);
  const Value projected = column_linear(graph, input, projections(features, name), {input_bias});
  const Range gates{0, has_gate ? features.query.own.size() : 0};
  const Value ungated = projected.columns({gates.end, projected.width()});

  AttentionInputs inputs = split_projection(ungated, features);
  if (norms != Norms::none) {
    inputs.query = normalise(graph, inputs.query, name + "q_norm", features.query);
    inputs.key = normalise(graph, inputs.key, name + "k_norm", features.key_value);
    if (angles) rotate(graph, inputs.query, heads.size, *angles);
    if (angles) rotate(graph, inputs.key, heads.size, *angles);
  } else if (angles) {
    // They still lie side by side, so one pass turns both.
    rotate(graph, ungated.columns({0, inputs.query.width() + inputs.key.width()}), heads.size, *angles);
  }

  std::optional<Weight> sinks;
  if (has_sinks) sinks = replicated_vector(graph, name + "sinks", heads.query, Parameter::Role::vector);
  Value attended = attend(graph, inputs, heads, style, sinks);
  if (has_gate) attended = gated(graph, kernel::Function::sigmoid, projected.columns(gates), attended);
  return row_linear(graph, attended, name + "o_proj", features.query, input.width(), {output_bias});
}

// Their outputs are this rank's gates, if there are any, and then its queries, keys and values.
std::vector<Projection> SelfAttention::projections(const HeadFeatures& features,
                                                   const std::string& name) const {
  const auto& [query, key_value] = features;
  if (is_fused) {
    return {Projection(name + "qkv_proj", query.total + 2 * key_value.total,
                       {query.own, key_value.own.shifted(query.total),
                        key_value.own.shifted(query.total + key_value.total)})};
  }
  std::vector<Projection> all{
      {name + "q_proj", query}, {name + "k_proj", key_value}, {name + "v_proj", key_value}};
  if (!has_gate) return all;
  std::vector<Range> runs;
  for (const int64_t within_head : {heads.size, int64_t{0}}) {
    for (int64_t start = query.own.begin; start < query.own.end; start += heads.size)
      runs.push_back(Range{0, heads.size}.shifted(2 * start + within_head));
  }
  all[0] = Projection(name + "q_proj", 2 * query.total, std::move(runs));
  return all;
}

Value SelfAttention::normalise(Graph& graph, Value input, const std::string& name, Features features) const {
  return norms == Norms::each_head ? head_norm(graph, input, name, heads.size, norm)
                                   : split_norm(graph, input, name, features, norm.epsilon);
}

}  // namespace troupe
