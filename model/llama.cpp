#include "model/llama.hpp"

#include <fmt/core.h>

#include "model/layers/gated_mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/vocabulary.hpp"
#include "model/rope_config.hpp"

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

std::optional<int64_t> read_padding_id(const ModelConfig& config, int64_t vocabulary_size) {
  const std::vector<int64_t> ids = config.integers("pad_token_id");
  if (ids.empty()) return std::nullopt;
  if (ids.size() > 1 || !Range{-vocabulary_size, vocabulary_size}.contains(ids[0])) {
    config.refuse("pad_token_id", fmt::format("it must be one id below vocab_size {}", vocabulary_size));
  }
  return (ids[0] + vocabulary_size) % vocabulary_size;
}

}  // namespace

Llama::Llama(const ModelConfig& config, const Defaults& defaults)
    : vocabulary_size(config.size("vocab_size")),
      hidden_size(config.size("hidden_size")),
      intermediate_size(config.size("intermediate_size")),
      layers(config.size("num_hidden_layers")),
      heads(read_heads(config, defaults)),
      epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-6))),
      tied(config.flag("tie_word_embeddings", false)),
      causal(config.flag("is_causal", true)),
      padding_id(read_padding_id(config, vocabulary_size)),
      rope(read_rope_frequencies(config, heads.size)) {
  config.require("hidden_act", R"("silu")");
  config.require("attention_dropout", "0");
}

void Llama::operator()(Graph& graph) const {
  graph.begin_unit();
  const TokenTable embedding = token_table(graph, "model.embed_tokens", vocabulary_size, hidden_size);
  Residual x(embed(graph, embedding, padding_id));
  const Value angles = rope_angles(graph, rope);

  for (int64_t layer = 0; layer < layers; ++layer) {
    graph.begin_unit();
    const std::string block = fmt::format("model.layers.{}.", layer);
    x.add(self_attention(graph, x.rms_norm(graph, block + "input_layernorm", epsilon), angles,
                         block + "self_attn."));
    x.add(gated_mlp(graph, x.rms_norm(graph, block + "post_attention_layernorm", epsilon), block + "mlp",
                    intermediate_size, mlp_bias));
  }

  tied ? graph.resume_unit_of(embedding.weight) : graph.begin_unit();
  const Value hidden = x.rms_norm(graph, "model.norm", epsilon);
  predict_tokens(graph, hidden,
                 tied ? embedding : token_table(graph, "lm_head", vocabulary_size, hidden_size));
}

Value Llama::self_attention(Graph& graph, Value input, Value angles, const std::string& name) const {
  const HeadFeatures features = split_heads(graph, heads);
  const Value projected = column_linear(graph, input,
                                        {{name + "q_proj", features.query},
                                         {name + "k_proj", features.key_value},
                                         {name + "v_proj", features.key_value}},
                                        query_key_value_bias);
  const int64_t key_start = features.query.own.size();
  const int64_t value_start = key_start + features.key_value.own.size();
  Value query = projected.columns({0, key_start});
  Value key = projected.columns({key_start, value_start});
  const Value value = projected.columns({value_start, projected.width()});

  if (query_key_norm) {
    query = head_rms_norm(graph, query, name + "q_norm", heads.size, epsilon);
    key = head_rms_norm(graph, key, name + "k_norm", heads.size, epsilon);
  }
  rotate(graph, query, angles);
  rotate(graph, key, angles);
  return row_linear(graph, attend(graph, query, key, value, heads, causal), name + "o_proj", features.query,
                    hidden_size, output_bias);
}

Model make_llama(const ModelConfig& config) {
  Llama llama(config, {});
  llama.query_key_value_bias = llama.output_bias = config.flag("attention_bias", false);
  llama.mlp_bias = config.flag("mlp_bias", false);
  return llama;
}

}  // namespace troupe
