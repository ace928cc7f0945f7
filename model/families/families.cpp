#include "model/families/families.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/families/rope_config.hpp"
#include "model/layers/chunked_head.hpp"
#include "model/quantisation_config.hpp"
#include "model/sampling/draw_tokens.hpp"

namespace troupe {
namespace {

const Families& families() {
  static const Families table = [] {
    Families all;
    for (ListFamilies* list :
         {llama_families, mistral_families, qwen_families, qwen3_5_families, gemma_families, gemma4_families,
          phi3_families, granite_families, olmo_families, smollm3_families, gpt_oss_families, gpt2_families,
          bert_families, modernbert_families})
      std::ranges::move(list(), std::back_inserter(all));
    return all;
  }();
  return table;
}

void check_storage(const ModelConfig& config) {
  scheme_of(config);
  if (config.has("transformers_weights"))
    config.refuse("transformers_weights",
                  "troupe reads model.safetensors or its shards; rename the file and remove the key");
}

void check_architectures(const ModelConfig& config, const Family& family) {
  std::vector<std::string_view> known = family.architectures;
  if (family.classifier != known[0]) known.push_back(family.classifier);
  for (const std::string& architecture : config.texts("architectures")) {
    if (std::ranges::count(known, architecture) == 0)
      config.refuse("architectures", fmt::format("troupe supports only {}", fmt::join(known, ", ")));
  }
}

}  // namespace

Family Family::wrapped(std::string_view type, std::string_view architecture,
                       std::string_view classifier_class) const {
  Family wrapper = *this;
  wrapper.model_type = type;
  wrapper.architectures = {architecture};
  wrapper.classifier = classifier_class;
  wrapper.is_wrapper = true;
  return wrapper;
}

const Family& family_of(const ModelConfig& config) {
  check_storage(config);
  std::vector<std::string_view> types;
  for (const Family& family : families()) {
    types.push_back(family.model_type);
    if (config.text("model_type") != family.model_type) continue;
    check_architectures(config, family);
    return family;
  }
  config.refuse("model_type", fmt::format("troupe supports {}", fmt::join(types, ", ")));
}

Model make_model(const ModelConfig& config, const std::optional<Adapter>& adapter,
                 const Objective& objective) {
  return [body = family_of(config).make(language_config(config)), own_adapter = adapter,
          quantisation = quantisation_of(config), objective](Graph& graph) {
    if (own_adapter) graph.adapt(*own_adapter);
    graph.quantise(quantisation);
    Head head = body(graph);
    if (graph.options().has_reference) {
      graph.record_reference([&] {
        std::get<TokenHead>(head).reference =
            log_probabilities(graph, std::get<TokenHead>(body(graph)), graph.options().sampling.temperature);
      });
    }
    if (graph.sampling()) return draw_tokens(graph, head);
    if (graph.options().purpose != Purpose::counting) objective(graph, head);
  };
}

ModelConfig language_config(const ModelConfig& config) {
  const Family& family = family_of(config);
  if (!family.is_wrapper) return config.with_defaults(family.defaults);
  Json outer{
      {"architectures", config.texts("architectures")},
      {"tie_word_embeddings", config.with_defaults(family.defaults).flag("tie_word_embeddings", false)}};
  for (const char* key : {"model_type", "id2label", "num_labels", "problem_type"}) {
    if (config.has(key)) outer[key] = config.json().at(key);
  }
  return config.section("text_config").with(outer).with_defaults(family.defaults);
}

int64_t vocabulary_size_of(const ModelConfig& config) { return language_config(config).size("vocab_size"); }

std::optional<int64_t> context_in(const ModelConfig& config) {
  const ModelConfig language = language_config(config);
  if (!language.has("max_position_embeddings")) return std::nullopt;
  const double stretched = family_of(config).has_llama_rope ? stretched_context(language) : 0;
  return static_cast<int64_t>(
      std::min(std::max(language.number("max_position_embeddings"), stretched), 1e15));
}

ModelConfig with_language(const ModelConfig& config, const Json& changes) {
  if (!family_of(config).is_wrapper) return config.with(changes);
  return config.with({{"text_config", config.section("text_config").with(changes).json()}});
}

// Gemma 4 has a second table with a row for each id.
ModelConfig with_vocabulary_size(const ModelConfig& config, int64_t size) {
  Json changes{{"vocab_size", size}};
  if (language_config(config).has("vocab_size_per_layer_input")) changes["vocab_size_per_layer_input"] = size;
  return with_language(config, changes);
}

ModelConfig cut_to_layers(const ModelConfig& config, int64_t layers) {
  return with_language(config, language_config(config).with_layers(layers).json());
}

bool is_classifier(const ModelConfig& config) {
  const Family& family = family_of(config);
  return family.classifier == family.architectures[0] ||
         std::ranges::count(config.texts("architectures"), family.classifier) > 0;
}

std::string_view saved_architecture(const ModelConfig& config) {
  return is_classifier(config) ? family_of(config).classifier : family_of(config).architectures[0];
}

RowNeeds row_needs_of(const ModelConfig& config) {
  return record(make_model(config), {.purpose = Purpose::evaluation}).needs;
}

Parameters parameters_of(const Model& model, Axis tensor, Axis sequence, Axis expert) {
  return record(model,
                {.purpose = Purpose::evaluation, .tensor = tensor, .sequence = sequence, .expert = expert})
      .parameters;
}

Parameters parameters_of(const Model& model, const Mesh& mesh) {
  return parameters_of(model, mesh.axis(GroupKind::tensor, 0), mesh.axis(GroupKind::sequence, 0),
                       mesh.axis(GroupKind::expert, 0));
}

}  // namespace troupe
