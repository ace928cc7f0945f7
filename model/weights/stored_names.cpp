#include "model/weights/stored_names.hpp"

#include <algorithm>
#include <charconv>

#include "model/plan/adapter.hpp"

namespace troupe {

std::vector<std::string> spellings_of(const std::string& tensor) {
  std::vector<std::string> spellings{tensor};
  // Old BERT files name a norm's weights as TensorFlow did.
  if (tensor.ends_with("LayerNorm.weight")) spellings.push_back(module_of(tensor) + ".gamma");
  if (tensor.ends_with("LayerNorm.bias")) spellings.push_back(module_of(tensor) + ".beta");
  if (peft_name(tensor) != tensor) spellings.push_back(peft_name(tensor));
  // An adapter that saves Mixtral's router gives it PEFT's name.
  if (tensor.ends_with(".mlp.gate.weight"))
    spellings.push_back(module_of(module_of(module_of(tensor))) + ".block_sparse_moe.gate.weight");
  if (std::ranges::count(tensor, '.') < 2) return spellings;
  for (const std::string& whole : std::vector(spellings)) {
    // A model saved without its head lacks the first part of each name.
    const std::string rest = whole.substr(whole.find('.') + 1);
    spellings.push_back(rest);
    // A language model that transformers took out of a wrapper is saved under the wrapper's names.
    if (whole.starts_with("model.")) spellings.push_back("model.language_model." + rest);
  }
  return spellings;
}

std::optional<StackedPlace> stacked_place_of(const std::string& tensor) {
  constexpr std::string_view before = ".experts.";
  const size_t found = tensor.find(before);
  if (found == std::string::npos) return std::nullopt;
  const std::string experts = tensor.substr(0, found + before.size());
  const std::string_view numbered = std::string_view(tensor).substr(experts.size());
  int64_t expert = 0;
  const auto [end, error] = std::from_chars(numbered.begin(), numbered.end(), expert);
  if (error != std::errc()) return std::nullopt;
  const std::string_view matrix(end, numbered.end());
  if (matrix == ".gate_proj.weight" || matrix == ".w1.weight")
    return StackedPlace{experts + "gate_up_proj", expert, 0, 2};
  if (matrix == ".up_proj.weight" || matrix == ".w3.weight")
    return StackedPlace{experts + "gate_up_proj", expert, 1, 2};
  if (matrix == ".down_proj.weight" || matrix == ".w2.weight")
    return StackedPlace{experts + "down_proj", expert};
  return std::nullopt;
}

bool is_expected_surplus(const std::string& tensor) {
  const auto ends = {"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", "embeddings.position_ids"};
  return std::ranges::any_of(ends, [&](const char* end) { return tensor.ends_with(end); }) ||
         tensor.starts_with("cls.") || tensor.starts_with("vocab_");
}

bool is_surplus_in_classifier(const std::string& tensor) {
  const auto starts = {"lm_head.", "decoder.", "roberta.pooler.", "pooler."};
  return std::ranges::any_of(starts, [&](const char* start) { return tensor.starts_with(start); });
}

bool is_embedding_or_head(const Parameter& parameter) {
  return parameter.role == Parameter::Role::vocabulary &&
         !parameter.pieces[0].tensor.name.ends_with("_per_layer.weight");
}

bool is_score_layer(std::string_view module) {
  return module == "classifier" || module == "classifier.out_proj" || module == "score";
}

}  // namespace troupe
