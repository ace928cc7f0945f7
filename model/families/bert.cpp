// BERT and DistilBERT as sequence classifiers: post-norm encoders with learned positions.
#include <fmt/core.h>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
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
    const char* pooler;
  };
  struct Dropouts {
    double hidden;
    double attention_weights;
    double attention_output;
    double pooled;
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
  int64_t classes;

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
    const Value pooled = activate(
        graph, head_linear(graph, first_tokens(graph, x), names.pooler, hidden_size), pooler_activation);
    return class_scores(graph, head_linear(graph, dropout(graph, pooled, dropouts.pooled, Rows::targets),
                                           "classifier", classes));
  }

  Value embeddings(Graph& graph, const std::string& name) const {
    Value x =
        embed(graph, token_table(graph, name + "word_embeddings", vocabulary_size, hidden_size), padding_id);
    if (token_types) x = add_token_types(graph, x, name + "token_type_embeddings", *token_types);
    x = add_positions(graph, x, name + "position_embeddings", positions);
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

int64_t read_classes(const ModelConfig& config) {
  config.require("problem_type", R"("single_label_classification")");
  const int64_t classes = std::ssize(read_labels(config));
  if (classes == 1)
    config.refuse("id2label", "a model with one label does regression, and troupe only classifies");
  return classes;
}

}  // namespace

Body make_bert(const ModelConfig& config) {
  config.require("position_embedding_type", R"("absolute")");
  config.require("is_decoder", "false");
  config.require("add_cross_attention", "false");
  const double hidden_dropout = config.chance("hidden_dropout_prob", 0.1);
  return Encoder{
      .names = {"bert.embeddings.", "bert.encoder.layer.", "attention.self.query", "attention.self.key",
                "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
                "intermediate.dense", "output.dense", "output.LayerNorm", "bert.pooler.dense"},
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
      .classes = read_classes(config)};
}

Body make_distilbert(const ModelConfig& config) {
  config.require("sinusoidal_pos_embds", "false");
  return Encoder{.names = {"distilbert.embeddings.", "distilbert.transformer.layer.", "attention.q_lin",
                           "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
                           "ffn.lin1", "ffn.lin2", "output_layer_norm", "pre_classifier"},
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
                 .classes = read_classes(config)};
}

}  // namespace troupe
