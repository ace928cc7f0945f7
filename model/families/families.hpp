// The supported model families.
#pragma once

#include "model/model_config.hpp"
#include "model/objectives/cross_entropy.hpp"

namespace troupe {

struct Family {
  std::string_view model_type;
  // The class that troupe trains and saves, then those whose weights it can start from.
  std::vector<std::string_view> architectures;
  // The class with a score for each row. It is the first of `architectures` for an encoder.
  std::string_view classifier;
  // Takes language_config(). Throws InputError for one that it cannot follow.
  Body (*make)(const ModelConfig&) = nullptr;
  std::vector<std::string> lora_targets{"q_proj", "v_proj"};  // By default.
  std::string_view defaults = "{}";  // What transformers assumes where config.json is silent, as JSON.
  // transformers 4 and 5 both know the family, and give all of its layers Llama's settings for RoPE.
  bool has_llama_rope = false;
  // The language model is one part of the published one, beside a vision tower. Its settings are under
  // text_config, and its modules under model.language_model.
  bool is_wrapper = false;

  // The wrapper of this language model.
  Family wrapped(std::string_view type, std::string_view architecture,
                 std::string_view classifier_class) const;
};

// Each family's source defines one of these, which gives the model types that it covers.
using Families = std::vector<Family>;
using ListFamilies = Families();
ListFamilies llama_families, mistral_families, qwen_families, qwen3_5_families, gemma_families,
    gemma4_families, phi3_families, granite_families, olmo_families, smollm3_families, gpt_oss_families,
    gpt2_families, bert_families, modernbert_families;

// All of these throw InputError, naming the key, for an architecture or an option that is not supported.
const Family& family_of(const ModelConfig& config);
Model make_model(const ModelConfig& config, const std::optional<Adapter>& adapter = {},
                 const Objective& objective = cross_entropy);

// The settings of the part that is trained, with its family's defaults. A wrapper's are those under
// text_config, with the outer model_type, architectures, labels and tie_word_embeddings.
ModelConfig language_config(const ModelConfig& config);

int64_t vocabulary_size_of(const ModelConfig& config);
// The longest row that the model is made for, if its config says.
std::optional<int64_t> context_in(const ModelConfig& config);

// The whole config, changed where the language model has its settings.
ModelConfig with_language(const ModelConfig& config, const Json& changes);
ModelConfig with_vocabulary_size(const ModelConfig& config, int64_t size);
ModelConfig cut_to_layers(const ModelConfig& config, int64_t layers);

// An encoder is always a classifier, and a decoder is one if `architectures` names its class with a score
// head.
bool is_classifier(const ModelConfig& config);
std::string_view saved_architecture(const ModelConfig& config);

RowNeeds row_needs_of(const ModelConfig& config);

// The parameters of one rank. Throws InputError if the model cannot be split over the groups.
Parameters parameters_of(const Model& model, Axis tensor = {}, Axis sequence = {}, Axis expert = {});
Parameters parameters_of(const Model& model, const Mesh& mesh);  // Of the first rank.

}  // namespace troupe
