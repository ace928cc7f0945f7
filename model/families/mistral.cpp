// Mistral: Llama with a sliding window.
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {

Body make_mistral(const ModelConfig& config) {
  if (config.has("layer_types"))
    config.refuse("layer_types", "troupe supports Mistral with one kind of layer");
  Llama mistral(config, {.key_value_heads = 8});
  for (int64_t layer = 0; layer < mistral.layers; ++layer) mistral.set_window(config, layer);
  return mistral;
}

}  // namespace troupe
