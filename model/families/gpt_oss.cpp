// gpt-oss: Llama with biases, attention sinks, a window in every other layer, and experts with a clamped
// gate.
#include <nlohmann/json.hpp>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

ModelConfig with_default_yarn(const ModelConfig& config) {
  if (config.has("rope_parameters") || config.has("rope_scaling")) return config;
  return config.with({{"rope_parameters",
                       {{"rope_type", "yarn"},
                        {"factor", 32},
                        {"truncate", false},
                        {"original_max_position_embeddings", 4096}}}});
}

Body make_gpt_oss(const ModelConfig& config) {
  config.require("swiglu_limit", "7");
  Llama gpt(with_default_yarn(config));
  Experts experts = read_experts(config, "intermediate_size");
  experts.function = kernel::ExpertFunction::clamped;
  experts.storage = Experts::Storage::transposed;
  const Router router = read_router(config, experts);
  const std::vector<bool> slides = read_sliding_layers(config, [](int64_t layer) { return layer % 2 == 0; });
  for (int64_t layer = 0; layer < gpt.decoder.layers; ++layer) {
    SelfAttention& attention = gpt.blocks[layer].attention;
    attention.input_bias = attention.output_bias = config.flag("attention_bias", true);
    attention.has_sinks = true;
    attention.style.window = slides[layer] ? require_window(config) : 0;
    gpt.blocks[layer].feed_forward = [=](Graph& graph, Value input, const std::string& block) {
      const Value logits =
          token_linear(graph, input, block + "mlp.router", experts.count, {.bias = true, .is_router = true});
      return mix_experts(graph, input, route(graph, logits, router, layer), block + "mlp.experts", experts);
    };
  }
  return gpt;
}

}  // namespace

Families gpt_oss_families() {
  return {
      {.model_type = "gpt_oss",
       .architectures = {"GptOssForCausalLM"},
       .classifier = "GptOssForSequenceClassification",
       .make = make_gpt_oss,
       .defaults = R"({"num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "rms_norm_eps": 1e-5,
                            "rope_theta": 150000, "max_position_embeddings": 131072, "num_experts": 128,
                            "num_experts_per_tok": 4})"}};
}

}  // namespace troupe
