// Granite: Llama with four multipliers.
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

Body make_granite(const ModelConfig& config) {
  Llama granite = Llama::with_biases(config);
  granite.embedding_scale = config.number("embedding_multiplier", 1);
  granite.branch_scale = config.number("residual_multiplier", 1);
  granite.decoder.logit_scale = 1 / config.number("logits_scaling", 1);
  for (Llama::Block& block : granite.blocks)
    block.attention.style.scale = config.number("attention_multiplier", 1);
  return granite;
}

}  // namespace

Families granite_families() {
  return {{.model_type = "granite",
           .architectures = {"GraniteForCausalLM"},
           .classifier = "GraniteForSequenceClassification",
           .make = make_granite,
           .has_llama_rope = true}};
}

}  // namespace troupe
