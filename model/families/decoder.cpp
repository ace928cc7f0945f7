#include "model/families/decoder.hpp"

#include <fmt/core.h>

#include <cmath>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {

FeedForward dense_feed_forward(int64_t intermediate_size, kernel::Function function, LinearStyle style) {
  return [=](Graph& graph, Value input, const std::string& block) {
    return gated_mlp(graph, input, block + "mlp", intermediate_size, function, style);
  };
}

Value embed_scaled(Graph& graph, const TokenTable& table, std::optional<int64_t> padding_id, int64_t size) {
  auto scale = static_cast<float>(std::sqrt(size));
  if (graph.options().dtype == DType::bf16) scale = from_bf16(to_bf16(scale));
  if (graph.options().dtype == DType::f16) scale = from_f16(to_f16(scale));
  return times(graph, embed(graph, table, padding_id), scale);
}

Decoder::Decoder(const ModelConfig& config, NormKind norm_kind)
    : name(family_of(config).is_wrapper ? "model.language_model." : "model."),
      vocabulary_size(config.size("vocab_size")),
      hidden_size(config.size("hidden_size")),
      layers(config.layers()),
      norm{norm_kind, static_cast<float>(config.number("rms_norm_eps", 1e-6))},
      tied(config.flag("tie_word_embeddings", false)),
      padding_id(read_padding_id(config)) {
  if (is_classifier(config)) classifier = read_classifier(config);
}

TokenTable Decoder::begin(Graph& graph) const {
  graph.begin_unit();
  return token_table(graph, name + "embed_tokens", vocabulary_size, hidden_size);
}

std::string Decoder::begin_block(Graph& graph, int64_t layer) const {
  graph.begin_unit();
  return fmt::format("{}layers.{}.", name, layer);
}

Head Decoder::finish(Graph& graph, const TokenTable& embedding, Residual& stream) const {
  if (classifier) {
    graph.begin_unit();
    return score_last_token(graph, stream.norm(graph, name + "norm"), *classifier);
  }
  const TokenTable table = begin_head(graph, embedding, "lm_head", tied);
  return TokenHead{times(graph, stream.norm(graph, name + "norm"), logit_scale), table,
                   static_cast<float>(logit_cap)};
}

}  // namespace troupe
