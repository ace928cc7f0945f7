// GPT-2: a pre-norm decoder with learned positions.
#include <fmt/core.h>

#include "model/families/classifier.hpp"
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/layers/dropout.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/vocabulary.hpp"

namespace troupe {
namespace {

constexpr LinearStyle conv1d{.bias = true, .transposed = true};

struct Gpt2 {
  int64_t vocabulary_size;
  int64_t positions;
  int64_t hidden_size;
  int64_t intermediate_size;
  int64_t layers;
  Heads heads;
  kernel::Function activation;
  float epsilon;
  bool tied;
  double embedding_dropout;
  double attention_dropout;
  double residual_dropout;
  std::optional<Classifier> classifier;

  Head operator()(Graph& graph) const {
    graph.begin_unit();
    const TokenTable embedding = token_table(graph, "transformer.wte", vocabulary_size, hidden_size);
    const Value embedded =
        add_positions(graph, embed(graph, embedding, std::nullopt), "transformer.wpe", positions);
    Residual x(dropout(graph, embedded, embedding_dropout), {NormKind::layer, epsilon});

    for (int64_t layer = 0; layer < layers; ++layer) {
      graph.begin_unit();
      const std::string block = fmt::format("transformer.h.{}.", layer);
      const Value attended = self_attention(graph, x.norm(graph, block + "ln_1"), block + "attn.");
      x.add(dropout(graph, attended, residual_dropout));
      const Value mixed = plain_mlp(graph, x.norm(graph, block + "ln_2"), block + "mlp.c_fc",
                                    block + "mlp.c_proj", intermediate_size, activation, conv1d);
      x.add(dropout(graph, mixed, residual_dropout));
    }

    if (classifier) {
      graph.begin_unit();
      return score_last_token(graph, x.norm(graph, "transformer.ln_f"), *classifier);
    }
    const TokenTable table = begin_head(graph, embedding, "lm_head", tied);
    return TokenHead{x.norm(graph, "transformer.ln_f"), table};
  }

  Value self_attention(Graph& graph, Value input, const std::string& name) const {
    const HeadFeatures features = split_heads(graph, heads);
    const Value projected = column_linear(graph, input, {{name + "c_attn", features.query, 3}}, conv1d);
    const Value attended =
        attend(graph, split_projection(projected, features), heads, {.dropout = attention_dropout});
    return row_linear(graph, attended, name + "c_proj", features.query, hidden_size, conv1d);
  }
};

Body make_gpt2(const ModelConfig& config) {
  config.require("scale_attn_weights", "true");
  config.require("scale_attn_by_inverse_layer_idx", "false");
  config.require("add_cross_attention", "false");
  config.require("is_causal", "true");
  const int64_t hidden_size = config.size("n_embd");
  return Gpt2{.vocabulary_size = config.size("vocab_size"),
              .positions = config.size("n_positions"),
              .hidden_size = hidden_size,
              .intermediate_size = config.size("n_inner", 4 * hidden_size),
              .layers = config.layers(),
              .heads = read_plain_heads(config, "n_head", hidden_size),
              .activation = read_activation(config, "activation_function", "gelu_new"),
              .epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5)),
              .tied = config.flag("tie_word_embeddings", true),
              .embedding_dropout = config.chance("embd_pdrop", 0.1),
              .attention_dropout = config.chance("attn_pdrop", 0.1),
              .residual_dropout = config.chance("resid_pdrop", 0.1),
              .classifier = is_classifier(config) ? std::optional(read_classifier(config)) : std::nullopt};
}

}  // namespace

Families gpt2_families() {
  return {{.model_type = "gpt2",
           .architectures = {"GPT2LMHeadModel"},
           .classifier = "GPT2ForSequenceClassification",
           .make = make_gpt2,
           .lora_targets = {"c_attn"}}};
}

}  // namespace troupe
