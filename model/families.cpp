#include "model/families.hpp"

#include <fmt/format.h>

#include <array>

#include "model/llama.hpp"
#include "model/qwen.hpp"

namespace troupe {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  Model (*make)(const ModelConfig&);
};

constexpr std::array families = {
    Family{"llama", "LlamaForCausalLM", make_llama},
    Family{"qwen2", "Qwen2ForCausalLM", make_qwen2},
    Family{"qwen3", "Qwen3ForCausalLM", make_qwen3},
};

}  // namespace

Model make_model(const ModelConfig& config) {
  if (config.has("quantization_config"))
    config.refuse("quantization_config",
                  "troupe cannot train a quantised model; use its unquantised original");
  if (config.has("transformers_weights"))
    config.refuse("transformers_weights",
                  "troupe reads model.safetensors or its shards; rename the file and remove the key");
  std::vector<std::string_view> types;
  for (const Family& family : families) {
    types.push_back(family.model_type);
    if (config.text("model_type") != family.model_type) continue;
    for (const std::string& architecture : config.texts("architectures")) {
      if (architecture != family.architecture)
        config.refuse("architectures", fmt::format("troupe supports only {}", family.architecture));
    }
    return family.make(config);
  }
  config.refuse("model_type", fmt::format("troupe supports {}", fmt::join(types, ", ")));
}

Parameters parameters_of(const Model& model, Axis tensor, Axis sequence) {
  return record(model, {.purpose = Purpose::evaluation, .tensor = tensor, .sequence = sequence}).parameters;
}

}  // namespace troupe
