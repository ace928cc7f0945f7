#include "model/families/families.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {
namespace {

const std::vector<Family>& families() {
  static const std::vector<Family> table{
      {"llama", {"LlamaForCausalLM"}, make_llama, {"q_proj", "v_proj"}},
      {"mistral", {"MistralForCausalLM"}, make_mistral, {"q_proj", "v_proj"}},
      {"qwen2", {"Qwen2ForCausalLM"}, make_qwen2, {"q_proj", "v_proj"}},
      {"qwen3", {"Qwen3ForCausalLM"}, make_qwen3, {"q_proj", "v_proj"}},
      {"gpt2", {"GPT2LMHeadModel"}, make_gpt2, {"c_attn"}, false},
      {"bert",
       {"BertForSequenceClassification", "BertForMaskedLM", "BertForPreTraining", "BertModel"},
       make_bert,
       {"query", "value"},
       false},
      {"distilbert",
       {"DistilBertForSequenceClassification", "DistilBertForMaskedLM", "DistilBertModel"},
       make_distilbert,
       {"q_lin", "v_lin"},
       false},
  };
  return table;
}

}  // namespace

const Family& family_of(const ModelConfig& config) {
  if (config.has("quantization_config"))
    config.refuse("quantization_config",
                  "troupe cannot train a quantised model; use its unquantised original");
  if (config.has("transformers_weights"))
    config.refuse("transformers_weights",
                  "troupe reads model.safetensors or its shards; rename the file and remove the key");
  std::vector<std::string_view> types;
  for (const Family& family : families()) {
    types.push_back(family.model_type);
    if (config.text("model_type") != family.model_type) continue;
    for (const std::string& architecture : config.texts("architectures")) {
      if (std::ranges::count(family.architectures, architecture) == 0)
        config.refuse("architectures",
                      fmt::format("troupe supports only {}", fmt::join(family.architectures, ", ")));
    }
    return family;
  }
  config.refuse("model_type", fmt::format("troupe supports {}", fmt::join(types, ", ")));
}

Model make_model(const ModelConfig& config, const std::optional<Adapter>& adapter,
                 const Objective& objective) {
  return [body = family_of(config).make(config), own_adapter = adapter, objective](Graph& graph) {
    if (own_adapter) graph.adapt(*own_adapter);
    objective(graph, body(graph));
  };
}

RowNeeds row_needs_of(const ModelConfig& config) {
  return record(make_model(config), {.purpose = Purpose::evaluation}).needs;
}

Parameters parameters_of(const Model& model, Axis tensor, Axis sequence) {
  return record(model, {.purpose = Purpose::evaluation, .tensor = tensor, .sequence = sequence}).parameters;
}

}  // namespace troupe
