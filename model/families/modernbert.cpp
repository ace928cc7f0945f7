// ModernBERT as a sequence classifier: a pre-norm encoder with rotary positions, most of whose layers see
// only nearby tokens.
#include <fmt/core.h>

#include "model/families/classifier.hpp"
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/dropout.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/score_head.hpp"

namespace troupe {
namespace {

struct ModernBert {
  int64_t vocabulary_size;
  std::optional<int64_t> padding_id;
  int64_t hidden_size;
  int64_t intermediate_size;
  Heads heads;
  std::vector<bool> slides;  // By layer.
  int64_t window;
  RopeFrequencies full_rope;
  RopeFrequencies sliding_rope;
  kernel::Function activation;
  kernel::Function head_activation;
  NormStyle norm;
  LinearStyle attention_style;
  LinearStyle mlp_style;
  LinearStyle head_style;
  double embedding_dropout;
  double attention_dropout;
  double mlp_dropout;
  double head_dropout;
  bool pools_by_mean;
  Classifier classifier;

  Head operator()(Graph& graph) const {
    graph.begin_unit();
    const TokenTable table =
        token_table(graph, "model.embeddings.tok_embeddings", vocabulary_size, hidden_size);
    const Value embedded = row_norm(graph, embed(graph, table, padding_id), "model.embeddings.norm", norm);
    Residual x(dropout(graph, embedded, embedding_dropout), norm);
    const Value full_angles = rope_angles(graph, full_rope);
    const Value sliding_angles = rope_angles(graph, sliding_rope);

    for (size_t layer = 0; layer < slides.size(); ++layer) {
      graph.begin_unit();
      const std::string block = fmt::format("model.layers.{}.", layer);
      const Value input = layer == 0 ? x.stream(graph) : x.norm(graph, block + "attn_norm");
      x.add(slides[layer] ? self_attention(graph, input, block + "attn.", sliding_angles, window)
                          : self_attention(graph, input, block + "attn.", full_angles, 0));
      x.add(fused_gated_mlp(graph, x.norm(graph, block + "mlp_norm"), block + "mlp.Wi", block + "mlp.Wo",
                            intermediate_size, activation, mlp_style, mlp_dropout));
    }

    graph.begin_unit();
    const Value hidden = x.norm(graph, "model.final_norm");
    Value pooled = pools_by_mean ? mean_of_tokens(graph, hidden) : first_tokens(graph, hidden);
    pooled =
        activate(graph, head_linear(graph, pooled, "head.dense", hidden_size, head_style), head_activation);
    pooled = dropout(graph, row_norm(graph, pooled, "head.norm", norm), head_dropout, Rows::targets);
    return class_scores(graph, head_linear(graph, pooled, "classifier", classifier.outputs),
                        classifier.problem);
  }

  Value self_attention(Graph& graph, Value input, const std::string& name, Value angles,
                       int64_t reach) const {
    const HeadFeatures features = split_heads(graph, heads);
    const Value projected =
        column_linear(graph, input, {{name + "Wqkv", features.query, 3}}, attention_style);
    rotate(graph, projected.columns({0, 2 * features.query.own.size()}), heads.size, angles);
    const Value attended = attend(graph, split_projection(projected, features), heads,
                                  {.causal = false, .window = reach, .dropout = attention_dropout});
    return dropout(graph,
                   row_linear(graph, attended, name + "Wo", features.query, hidden_size, attention_style),
                   attention_dropout);
  }
};

Body make_modernbert(const ModelConfig& config) {
  const std::string pooling = config.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean")
    config.refuse("classifier_pooling", "troupe supports cls and mean");
  const int64_t hidden_size = config.size("hidden_size");
  const Heads heads = read_plain_heads(config, "num_attention_heads", hidden_size);
  const int64_t period = config.size("global_attn_every_n_layers", 3);
  const char* sliding_theta = config.has("local_rope_theta") ? "local_rope_theta" : "global_rope_theta";
  return ModernBert{
      .vocabulary_size = config.size("vocab_size"),
      .padding_id = read_padding_id(config, 50283),
      .hidden_size = hidden_size,
      .intermediate_size = config.size("intermediate_size"),
      .heads = heads,
      .slides = read_sliding_layers(config, [&](int64_t layer) { return layer % period != 0; }),
      .window = config.size("sliding_window", config.size("local_attention", 128) / 2) + 1,
      .full_rope = read_rope_of_kind(config, heads.size, "full_attention", "global_rope_theta", true),
      .sliding_rope = read_rope_of_kind(config, heads.size, "sliding_attention", sliding_theta, true),
      .activation = read_activation(config, "hidden_activation", "gelu"),
      .head_activation = read_activation(config, "classifier_activation", "gelu"),
      .norm = {config.flag("norm_bias", false) ? NormKind::layer : NormKind::layer_without_bias,
               static_cast<float>(config.number("norm_eps", 1e-5))},
      .attention_style = {.bias = config.flag("attention_bias", false)},
      .mlp_style = {.bias = config.flag("mlp_bias", false)},
      .head_style = {.bias = config.flag("classifier_bias", false)},
      .embedding_dropout = config.chance("embedding_dropout", 0),
      .attention_dropout = config.chance("attention_dropout", 0),
      .mlp_dropout = config.chance("mlp_dropout", 0),
      .head_dropout = config.chance("classifier_dropout", 0),
      .pools_by_mean = pooling == "mean",
      .classifier = read_classifier(config)};
}

}  // namespace

Families modernbert_families() {
  return {
      {.model_type = "modernbert",
       .architectures = {"ModernBertForSequenceClassification", "ModernBertForMaskedLM", "ModernBertModel"},
       .classifier = "ModernBertForSequenceClassification",
       .make = make_modernbert,
       .lora_targets = {"Wqkv"},
       .defaults =
           R"({"max_position_embeddings": 8192, "global_rope_theta": 160000, "local_rope_theta": 10000})"}};
}

}  // namespace troupe
