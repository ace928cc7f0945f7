// BERT, DistilBERT, RoBERTa and XLM-RoBERTa as sequence classifiers: post-norm encoders with learned
// positions.
#include <fmt/core.h>

#include "model/families/classifier.hpp"
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/dropout.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/vocabulary.hpp"

namespace troupe {
namespace {

constexpr LinearStyle biased{.bias = true};

struct Encoder {
  struct Names {
    const char* embeddings;
    const char* blocks;
    const char *query, *key, *value, *output, *attention_norm;
    const char *up, *down, *mlp_norm;
    const char *pooler, *scores;
  };
  struct Dropouts {
    double hidden;
    double attention_weights;
    double attention_output;
    double pooled;
    double first_token = 0;
  };

  Names names;
  int64_t vocabulary_size;
  std::optional<int64_t> padding_id;
  int64_t positions;
  std::optional<int64_t> token_types;
  int64_t hidden_size;
  int64_t intermediate_size;
  int64_t layers;
  Heads heads;
  kernel::Function activation;
  kernel::Function pooler_activation;
  float epsilon;
  Dropouts dropouts;
  Classifier classifier;
  bool positions_skip_padding = false;

  Head operator()(Graph& graph) const {
    graph.begin_unit();
    Value x = embeddings(graph, names.embeddings);

    for (int64_t layer = 0; layer < layers; ++layer) {
      graph.begin_unit();
      graph.offer_input(x);
      const std::string block = fmt::format("{}{}.", names.blocks, layer);
      const Value attended = dropout(graph, self_attention(graph, x, block), dropouts.attention_output);
      x = post_norm(graph, x, attended, block + names.attention_norm, epsilon);
      const Value mixed =
          plain_mlp(graph, x, block + names.up, block + names.down, intermediate_size, activation, biased);
      x = post_norm(graph, x, dropout(graph, mixed, dropouts.hidden), block + names.mlp_norm, epsilon);
    }

    graph.begin_unit();
    graph.offer_input(x);
    x = first_tokens(graph, x);
    if (dropouts.first_token > 0) x = dropout(graph, x, dropouts.first_token, Rows::targets);
    x = activate(graph, head_linear(graph, x, names.pooler, hidden_size), pooler_activation);
    x = dropout(graph, x, dropouts.pooled, Rows::targets);
    return class_scores(graph, head_linear(graph, x, names.scores, classifier.outputs), classifier.problem);
  }

  Value embeddings(Graph& graph, const std::string& name) const {
    Value x =
        embed(graph, token_table(graph, name + "word_embeddings", vocabulary_size, hidden_size), padding_id);
    if (token_types) x = add_token_types(graph, x, name + "token_type_embeddings", *token_types);
    x = positions_skip_padding
            ? add_unpadded_positions(graph, x, name + "position_embeddings", positions, *padding_id)
            : add_positions(graph, x, name + "position_embeddings", positions);
    return dropout(graph, post_norm(graph, x, std::nullopt, name + "LayerNorm", epsilon), dropouts.hidden);
  }

  Value self_attention(Graph& graph, Value input, const std::string& block) const {
    const HeadFeatures features = split_heads(graph, heads);
    const Value projected = column_linear(graph, input,
                                          {{block + names.query, features.query},
                                           {block + names.key, features.query},
                                           {block + names.value, features.query}},
                                          biased);
    const Value attended = attend(graph, split_projection(projected, features), heads,
                                  {.causal = false, .dropout = dropouts.attention_weights});
    return row_linear(graph, attended, block + names.output, features.query, hidden_size, biased);
  }
};

Encoder read_bert(const ModelConfig& config) {
  config.require("position_embedding_type", R"("absolute")");
  config.require("is_decoder", "false");
  config.require("add_cross_attention", "false");
  const double hidden_dropout = config.chance("hidden_dropout_prob", 0.1);
  return Encoder{
      .names = {"bert.embeddings.", "bert.encoder.layer.", "attention.self.query", "attention.self.key",
                "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
                "intermediate.dense", "output.dense", "output.LayerNorm", "bert.pooler.dense", "classifier"},
      .vocabulary_size = config.size("vocab_size"),
      .padding_id = read_padding_id(config, 0),
      .positions = config.size("max_position_embeddings"),
      .token_types = config.size("type_vocab_size", 2),
      .hidden_size = config.size("hidden_size"),
      .intermediate_size = config.size("intermediate_size"),
      .layers = config.layers(),
      .heads = read_plain_heads(config, "num_attention_heads", config.size("hidden_size")),
      .activation = read_activation(config, "hidden_act", "gelu"),
      .pooler_activation = kernel::Function::tanh,
      .epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-12)),
      .dropouts = {hidden_dropout, config.chance("attention_probs_dropout_prob", 0.1), hidden_dropout,
                   config.chance("classifier_dropout", hidden_dropout)},
      .classifier = read_classifier(config)};
}

Body make_bert(const ModelConfig& config) { return read_bert(config); }

Body make_roberta(const ModelConfig& config) {
  Encoder roberta = read_bert(config);
  if (!roberta.padding_id || *roberta.padding_id + 1 >= roberta.positions)
    config.refuse("pad_token_id", fmt::format("positions are counted from it, so it must be an id below {}",
                                              roberta.positions - 1));
  roberta.positions_skip_padding = true;
  roberta.names.embeddings = "roberta.embeddings.";
  roberta.names.blocks = "roberta.encoder.layer.";
  roberta.names.pooler = "classifier.dense";
  roberta.names.scores = "classifier.out_proj";
  roberta.dropouts.first_token = roberta.dropouts.pooled;
  return roberta;
}

Body make_distilbert(const ModelConfig& config) {
  config.require("sinusoidal_pos_embds", "false");
  return Encoder{.names = {"distilbert.embeddings.", "distilbert.transformer.layer.", "attention.q_lin",
                           "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
                           "ffn.lin1", "ffn.lin2", "output_layer_norm", "pre_classifier", "classifier"},
                 .vocabulary_size = config.size("vocab_size"),
                 .padding_id = read_padding_id(config, 0),
                 .positions = config.size("max_position_embeddings"),
                 .hidden_size = config.size("dim"),
                 .intermediate_size = config.size("hidden_dim"),
                 .layers = config.layers(),
                 .heads = read_plain_heads(config, "n_heads", config.size("dim")),
                 .activation = read_activation(config, "activation", "gelu"),
                 .pooler_activation = kernel::Function::relu,
                 .epsilon = 1e-12F,
                 .dropouts = {config.chance("dropout", 0.1), config.chance("attention_dropout", 0.1), 0,
                              config.chance("seq_classif_dropout", 0.2)},
                 .classifier = read_classifier(config)};
}

Family encoder_family(std::string_view model_type, const std::vector<std::string_view>& architectures,
                      Body (*make)(const ModelConfig&), std::string_view defaults = "{}",
                      const std::vector<std::string>& lora_targets = {"query", "value"}) {
  return {model_type, architectures, architectures[0], make, lora_targets, defaults};
}

}  // namespace

Families bert_families() {
  constexpr std::string_view roberta_defaults = R"({"pad_token_id": 1})";
  return {
      encoder_family("bert",
                     {"BertForSequenceClassification", "BertForMaskedLM", "BertForPreTraining", "BertModel"},
                     make_bert),
      encoder_family("distilbert",
                     {"DistilBertForSequenceClassification", "DistilBertForMaskedLM", "DistilBertModel"},
                     make_distilbert, "{}", {"q_lin", "v_lin"}),
      encoder_family("roberta", {"RobertaForSequenceClassification", "RobertaForMaskedLM", "RobertaModel"},
                     make_roberta, roberta_defaults),
      encoder_family("xlm-roberta",
                     {"XLMRobertaForSequenceClassification", "XLMRobertaForMaskedLM", "XLMRobertaModel"},
                     make_roberta, roberta_defaults)};
}

}  // namespace troupe
