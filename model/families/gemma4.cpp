// Gemma 4: Gemma 3 with plain norm weights, larger heads in its full layers and a scalar on each block. Its
// last layers may reuse earlier keys and values, each block may take an input of its own, and experts may run
// beside the MLP.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/config_fields.hpp"
#include "model/families/decoder.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

struct Gemma4 {
  struct Block {
    bool slides = false;
    Heads heads;
    int64_t intermediate_size = 0;
    bool borrows_keys = false;  // And values: those of the last block of its kind that has its own.
    bool lends_keys = false;
  };

  // What the blocks of one kind share in a pass.
  struct Shared {
    std::optional<Value> angles;
    Value key;
    Value value;
  };

  Head operator()(Graph& graph) const {
    const TokenTable embedding = decoder.begin(graph);
    Value stream = embed_scaled(graph, embedding, decoder.padding_id, decoder.hidden_size);
    const Value block_inputs = per_layer_size > 0 ? per_layer_inputs(graph, stream) : Value{};
    std::array<Shared, 2> shared;

    for (int64_t layer = 0; layer < decoder.layers; ++layer) {
      const Block& own = blocks[layer];
      Shared& of_kind = shared.at(own.slides ? 1 : 0);
      const std::string block = decoder.begin_block(graph, layer);
      Residual x(stream, decoder.norm);
      const Value attended =
          self_attention(graph, x.norm(graph, block + "input_layernorm"), own, of_kind, block + "self_attn.");
      x.add(row_norm(graph, attended, block + "post_attention_layernorm", decoder.norm));
      Value mixed = gated_mlp(graph, x.norm(graph, block + "pre_feedforward_layernorm"), block + "mlp",
                              own.intermediate_size, activation);
      if (experts) mixed = add_experts(graph, mixed, x, block, layer);
      x.add(row_norm(graph, mixed, block + "post_feedforward_layernorm", decoder.norm));
      if (per_layer_size > 0) {
        const Value input = block_inputs.columns(Range{layer, layer + 1}.scaled(per_layer_size));
        x.add(per_layer_branch(graph, x.stream(graph), input, block));
      }
      const Weight scalar = replicated_vector(graph, block + "layer_scalar", 1, Parameter::Role::constant);
      stream = times(graph, x.stream(graph), scalar, {0, 1});
    }
    Residual x(stream, decoder.norm);
    return decoder.finish(graph, embedding, x);
  }

  Value self_attention(Graph& graph, Value input, const Block& own, Shared& shared,
                       const std::string& name) const {
    const HeadFeatures features = split_heads(graph, own.heads);
    const int64_t size = own.heads.size;
    std::vector<Projection> projections{{name + "q_proj", features.query}};
    if (!own.borrows_keys) projections.emplace_back(name + "k_proj", features.key_value);
    if (!own.borrows_keys && (own.slides || !values_are_keys))
      projections.emplace_back(name + "v_proj", features.key_value);
    const Value projected = column_linear(graph, input, projections, linear_style);
    if (!shared.angles) shared.angles = rope_angles(graph, own.slides ? sliding_rope : full_rope);

    const Value query = head_norm(graph, projected.columns({0, features.query.own.size()}), name + "q_norm",
                                  size, decoder.norm);
    rotate(graph, query, size, *shared.angles);
    if (!own.borrows_keys) {
      const Range key_value{0, features.key_value.own.size()};
      shared.key = head_norm(graph, projected.columns(key_value.shifted(query.width())), name + "k_norm",
                             size, decoder.norm);
      rotate(graph, shared.key, size, *shared.angles);
      shared.value = weightless_head_norm(
          graph, projected.columns(key_value.shifted(projected.width() - key_value.size())), size,
          decoder.norm.epsilon);
    }
    if (own.lends_keys) {
      graph.keep(shared.key);
      graph.keep(shared.value);
    }
    const Value attended =
        attend(graph, {query, shared.key, shared.value}, own.heads,
               {.window = own.slides ? window : 0, .dropout = attention_dropout, .scale = 1});
    return row_linear(graph, attended, name + "o_proj", features.query, decoder.hidden_size, linear_style);
  }

  Value add_experts(Graph& graph, Value dense, Residual& x, const std::string& block, int64_t layer) const {
    const int64_t hidden_size = decoder.hidden_size;
    const Weight scale =
        replicated_vector(graph, block + "router.scale", hidden_size, Parameter::Role::vector);
    const Value normed = weightless_head_norm(graph, x.stream(graph), hidden_size, decoder.norm.epsilon);
    const Value scaled = times(graph, normed, scale, {0, hidden_size}, 1 / std::sqrt(hidden_size));
    const Value weights =
        route(graph, token_linear(graph, scaled, block + "router.proj", experts->count), router, layer);
    const Weight expert_scales =
        replicated_vector(graph, block + "router.per_expert_scale", experts->count, Parameter::Role::vector);
    const Value sparse = mix_experts(graph, x.norm(graph, block + "pre_feedforward_layernorm_2"), weights,
                                     block + "experts", *experts, expert_scales);
    const Value first = row_norm(graph, dense, block + "post_feedforward_layernorm_1", decoder.norm);
    return plus(graph, first, row_norm(graph, sparse, block + "post_feedforward_layernorm_2", decoder.norm));
  }

  // All blocks' inputs, side by side. Their table can be half of the model, so it has a unit of its own.
  Value per_layer_inputs(Graph& graph, Value embeddings) const {
    graph.begin_unit();
    graph.offer_input(embeddings);
    const int64_t width = std::ssize(blocks) * per_layer_size;
    const TokenTable table =
        token_table(graph, decoder.name + "embed_tokens_per_layer", decoder.vocabulary_size, width);
    const Value looked_up = embed_scaled(graph, table, decoder.padding_id, per_layer_size);
    const Value projected =
        times(graph, token_linear(graph, embeddings, decoder.name + "per_layer_model_projection", width),
              1 / std::sqrt(decoder.hidden_size));
    const Value normed =
        head_norm(graph, projected, decoder.name + "per_layer_projection_norm", per_layer_size, decoder.norm);
    const Value inputs = times(graph, plus(graph, normed, looked_up), std::sqrt(0.5));
    graph.keep(inputs);
    return inputs;
  }

  Value per_layer_branch(Graph& graph, Value stream, Value input, const std::string& block) const {
    const Value gate = token_linear(graph, stream, block + "per_layer_input_gate", per_layer_size);
    const Value output = token_linear(graph, gated(graph, activation, gate, input),
                                      block + "per_layer_projection", decoder.hidden_size);
    return row_norm(graph, output, block + "post_per_layer_input_norm", decoder.norm);
  }

  Decoder decoder;
  std::vector<Block> blocks;
  kernel::Function activation;
  LinearStyle linear_style;  // In attention.
  double attention_dropout;
  int64_t window;
  bool values_are_keys;  // In full layers, before their norms.
  RopeFrequencies full_rope;
  RopeFrequencies sliding_rope;
  int64_t per_layer_size = 0;
  std::optional<Experts> experts;
  Router router;
};

// transformers 5 lists the layers that differ by number, and the published configs give what all full layers
// have.
Heads read_gemma4_heads(const ModelConfig& config, int64_t layer, bool slides) {
  if (config.has("per_layer_config")) {
    const ModelConfig listed = config.section("per_layer_config");
    for (const auto& [number, unused] : listed.json().items()) {
      if (number != fmt::format("{:0{}}", layer, number.size())) continue;
      const ModelConfig changes = listed.section(number);
      for (const auto& [key, value] : changes.json().items()) {
        if (key != "head_dim" && key != "num_key_value_heads")
          changes.refuse(key, "troupe lets only head_dim and num_key_value_heads differ by layer");
      }
      return read_heads(config.with(changes.json()));
    }
  }
  if (slides || config.has("per_layer_config")) return read_heads(config);
  Json changes{{"head_dim", config.size("global_head_dim", 512)}};
  if (config.flag("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
    changes["num_key_value_heads"] = config.size("num_global_key_value_heads");
  return read_heads(config.with(changes));
}

std::vector<Gemma4::Block> read_gemma4_blocks(const ModelConfig& config) {
  std::vector<bool> slides = read_sliding_layers(config, [](int64_t layer) { return layer % 6 != 5; });
  slides.back() = false;
  const int64_t first_borrower = std::ssize(slides) - config.count("num_kv_shared_layers");
  std::vector<Gemma4::Block> blocks;
  for (int64_t layer = 0; layer < std::ssize(slides); ++layer) {
    Gemma4::Block block{slides[layer], read_gemma4_heads(config, layer, slides[layer]),
                        config.size("intermediate_size"), layer >= first_borrower};
    const auto kin = std::find_if(blocks.rbegin(), blocks.rend(), [&](const Gemma4::Block& earlier) {
      return earlier.slides == block.slides && !earlier.borrows_keys;
    });
    if (kin != blocks.rend() &&
        (kin->heads.size != block.heads.size || kin->heads.key_value != block.heads.key_value))
      config.refuse("per_layer_config", "all layers of one kind must have the same heads");
    if (block.borrows_keys) {
      if (kin == blocks.rend())
        config.refuse("num_kv_shared_layers", "it must leave a layer of each kind with keys of its own");
      kin->lends_keys = true;
      if (config.flag("use_double_wide_mlp", false)) block.intermediate_size *= 2;
    }
    blocks.push_back(block);
  }
  return blocks;
}

Body make_gemma4(const ModelConfig& config) {
  config.require("hidden_activation", R"("gelu_pytorch_tanh")");
  config.require("use_bidirectional_attention", R"("vision")");
  config.require("is_causal", "true");
  config.require("rope_scaling", "null");
  Gemma4 gemma{.decoder = Decoder(config),
               .blocks = read_gemma4_blocks(config),
               .activation = kernel::Function::gelu_tanh,
               .linear_style = {config.flag("attention_bias", false)},
               .attention_dropout = config.chance("attention_dropout", 0),
               .window = require_window(config),
               .values_are_keys = config.flag("attention_k_eq_v", false),
               .per_layer_size = config.count("hidden_size_per_layer_input")};
  gemma.decoder.logit_cap = config.amount("final_logit_softcapping", 0);
  for (const Gemma4::Block& block : gemma.blocks) {
    (block.slides ? gemma.sliding_rope : gemma.full_rope) = read_rope_of_kind(
        config, block.heads.size, block.slides ? "sliding_attention" : "full_attention", "rope_theta", false);
  }
  if (gemma.per_layer_size > 0 && config.size("vocab_size_per_layer_input") != gemma.decoder.vocabulary_size)
    config.refuse("vocab_size_per_layer_input",
                  fmt::format("it must equal vocab_size {}", gemma.decoder.vocabulary_size));
  if (!config.flag("enable_moe_block", false)) return gemma;
  gemma.experts = read_experts(config, "moe_intermediate_size");
  gemma.experts->function = kernel::ExpertFunction::gelu_tanh;
  gemma.experts->storage = Experts::Storage::stacked;
  gemma.router = {read_router(config, *gemma.experts, "top_k_experts").choices};
  return gemma;
}

constexpr std::string_view gemma4_defaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
    "tie_word_embeddings": true, "max_position_embeddings": 131072, "sliding_window": 512,
    "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "rope_theta": 1e4,
    "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention": {
        "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";

}  // namespace

Families gemma4_families() {
  const Family gemma4{.model_type = "gemma4_text",
                      .architectures = {"Gemma4ForCausalLM"},
                      .classifier = "Gemma4TextForSequenceClassification",
                      .make = make_gemma4,
                      .defaults = gemma4_defaults};
  return {gemma4,
          gemma4.wrapped("gemma4", "Gemma4ForConditionalGeneration", "Gemma4ForSequenceClassification")};
}

}  // namespace troupe
