// Phi-3 and Phi-4: Llama with fused projections, partial rotation and LongRoPE.
#include <nlohmann/json.hpp>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/llama.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

// Early configs call LongRoPE "su" or "yarn".
ModelConfig with_longrope_named(const ModelConfig& config) {
  Json changes = Json::object();
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const ModelConfig options = config.section(key);
    const std::string type = options.text("rope_type", options.text("type", ""));
    if (type == "su" || type == "yarn") changes[key] = options.with({{"rope_type", "longrope"}}).json();
  }
  return config.with(changes);
}

// transformers has no use for embd_pdrop.
Body make_phi3(const ModelConfig& config) {
  Llama phi(with_longrope_named(config), Rotation::partial);
  phi.branch_dropout = config.chance("resid_pdrop", 0);
  const int64_t width = config.size("intermediate_size");
  for (Llama::Block& each : phi.blocks) {
    each.attention.is_fused = true;
    each.attention.style.window = read_window(config);
    each.feed_forward = [width](Graph& graph, Value input, const std::string& block) {
      return fused_gated_mlp(graph, input, block + "mlp.gate_up_proj", block + "mlp.down_proj", width,
                             kernel::Function::silu);
    };
  }
  return phi;
}

}  // namespace

Families phi3_families() {
  return {{.model_type = "phi3",
           .architectures = {"Phi3ForCausalLM"},
           .classifier = "Phi3ForSequenceClassification",
           .make = make_phi3,
           .lora_targets = {"qkv_proj"},
           .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 32000, "max_position_embeddings": 4096,
                            "original_max_position_embeddings": 4096})"}};
}

}  // namespace troupe
