#include "io/tokenizer/tokenizer_config.hpp"

#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// For the model types whose tokenizer class has another name.
std::string class_of_type(const std::string& type) {
  if (type == "xlm-roberta") return "xlmroberta";
  if (type == "gemma2" || type == "gemma3" || type == "gemma3_text") return "gemma";
  if (type == "qwen3" || type == "qwen3_moe") return "qwen2";
  return type.starts_with("qwen3_5") ? "qwen3_5" : type;
}

TokenRoles class_defaults(const std::string& family) {
  const std::string end = "<|endoftext|>";
  if (family == "gpt2") return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (family == "qwen2" || family == "qwen3_5")
    return {{"eos_token", end}, {"pad_token", end}, {"unk_token", end}};
  if (family == "llama" || family == "mistral")
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (family == "gemma") {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  if (family == "roberta" || family == "xlmroberta") {
    return {{"bos_token", "<s>"},   {"eos_token", "</s>"}, {"unk_token", "<unk>"},  {"sep_token", "</s>"},
            {"pad_token", "<pad>"}, {"cls_token", "<s>"},  {"mask_token", "<mask>"}};
  }
  if (family != "bert" && family != "distilbert") return {};
  return {{"unk_token", "[UNK]"},
          {"sep_token", "[SEP]"},
          {"pad_token", "[PAD]"},
          {"cls_token", "[CLS]"},
          {"mask_token", "[MASK]"}};
}

}  // namespace

const std::string& content_of(const Component& token) {
  return token.is_text() ? token.text() : token["content"].text();
}

TokenizerConfig::TokenizerConfig(const std::filesystem::path& folder)
    : options_(Component::if_present(folder / "tokenizer_config.json")),
      token_map_(Component::if_present(folder / "special_tokens_map.json")),
      model_(Component::if_present(folder / "config.json")) {}

std::string TokenizerConfig::family() const {
  for (const Component& name :
       {options_["tokenizer_class"], model_["tokenizer_class"], model_["model_type"]}) {
    if (name.is_null()) continue;
    std::string family;
    for (size_t offset = 0; offset < name.text().size();)
      append_lowercase(next_character(name.text(), offset), family);
    return class_of_type(family.substr(0, family.find("tokenizer")));
  }
  return "";
}

TokenRoles TokenizerConfig::named_tokens() const {
  TokenRoles tokens;
  for (const char* role : token_roles) {
    for (const Component& token : {options_[role], token_map_[role]}) {
      if (token.is_null() || content_of(token).empty()) continue;
      tokens[role] = content_of(token);
      if (!is_legacy()) break;
    }
  }
  return tokens;
}

TokenRoles TokenizerConfig::default_tokens(const std::string& family) const {
  TokenRoles tokens = class_defaults(family);
  std::erase_if(tokens, [&](const auto& entry) {
    return !options_[entry.first.c_str()].is_missing() || !token_map_[entry.first.c_str()].is_missing();
  });
  return tokens;
}

std::optional<int32_t> TokenizerConfig::eos_id() const {
  const Component id = model_["eos_token_id"];
  if (id.is_null()) return std::nullopt;
  if (!id.is_list()) return id.id();
  const std::vector<Component> ids = id.items();
  if (ids.size() != 1) return std::nullopt;
  return ids.front().id();
}

}  // namespace troupe::tokenizer
