#include "model/families/llama.hpp"

#include <fmt/core.h>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/vocabulary.hpp"

namespace troupe {
namespace {

Heads read_heads(const ModelConfig& config, const Llama::Defaults& defaults) {
  const int64_t query = config.size("num_attention_heads");
  const Heads heads{query, config.size("num_key_value_heads", defaults.key_value_heads.value_or(query)),
                    config.size("head_dim", defaults.head_size.value_or(config.size("hidden_size") / query))};
  if (query % heads.key_value != 0)
    config.refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads {}", query));
  if (heads.size == 0 || heads.size % 2 != 0)
    config.refuse("head_dim", fmt::format("rotary positions need an even head size, not {}", heads.size));
  return heads;
}

}  // namespace

Llama::Llama(const ModelConfig& config, const Defaults& defaults)
    : vocabulary_size(config.size("vocab_size")),
      hidden_size(config.size("hidden_size")),
      intermediate_size(config.size("intermediate_size")),
      layers(config.layers()),
      heads(read_heads(config, defaults)),
      epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-6))),
      tied(config.flag("tie_word_embeddings", false)),
      causal(config.flag("is_causal", true)),
      attention_dropout(config.chance("attention_dropout", 0)),
      padding_id(read_padding_id(config)),
      rope(read_rope_frequencies(config, heads.size)),
      windows(layers) {
  config.require("hidden_act", R"("silu")");
}

Head Llama::operator()(Graph& graph) const {
  graph.begin_unit();
  const TokenTable embedding = token_table(graph, "model.embed_tokens", vocabulary_size, hidden_size);
  Residual x(embed(graph, embedding, padding_id), NormKind::rms, epsilon);
  const Value angles = rope_angles(graph, rope);

  for (int64_t layer = 0; layer < layers; ++layer) {
    graph.begin_unit();
    const std::string block = fmt::format("model.layers.{}.", layer);
    x.add(self_attention(graph, x.norm(graph, block + "input_layernorm"), angles, block + "self_attn.",
                         windows[layer]));
    x.add(gated_mlp(graph, x.norm(graph, block + "post_attention_layernorm"), block + "mlp",
                    intermediate_size, mlp_bias));
  }

  const TokenTable table = begin_head(graph, embedding, "lm_head", tied);
  return TokenHead{x.norm(graph, "model.norm"), table};
}

Value Llama::self_attention(Graph& graph, Value input, Value angles, const std::string& name,
                            int64_t window) const {
  const HeadFeatures features = split_heads(graph, heads);
  const Value projected = column_linear(graph, input,
                                        {{name + "q_proj", features.query},
                                         {name + "k_proj", features.key_value},
                                         {name + "v_proj", features.key_value}},
                                        {query_key_value_bias});
  AttentionInputs inputs = split_projection(projected, features);
  if (query_key_norm) {
    inputs.query = head_rms_norm(graph, inputs.query, name + "q_norm", heads.size, epsilon);
    inputs.key = head_rms_norm(graph, inputs.key, name + "k_norm", heads.size, epsilon);
    rotate(graph, inputs.query, angles);
    rotate(graph, inputs.key, angles);
  } else {
    // They still lie side by side, so one pass turns both.
    rotate(graph, projected.columns({0, inputs.query.width() + inputs.key.width()}), angles);
  }
  const Value attended = attend(graph, inputs, heads, {causal, window, attention_dropout});
  return row_linear(graph, attended, name + "o_proj", features.query, hidden_size, {output_bias});
}

void Llama::set_window(const ModelConfig& config, int64_t layer) {
  if (config.is_null("sliding_window")) return;
  if (!causal) config.refuse("is_causal", "troupe supports a sliding window only in causal attention");
  windows.at(layer) = config.size("sliding_window", 4096);
}

Body make_llama(const ModelConfig& config) {
  Llama llama(config, {});
  llama.query_key_value_bias = llama.output_bias = config.flag("attention_bias", false);
  llama.mlp_bias = config.flag("mlp_bias", false);
  return llama;
}

}  // namespace troupe
