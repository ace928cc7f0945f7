#include "io/tokenizer/tokenizer_edits.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/chat/jinja/limits.hpp"
#include "io/chat/template_files.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/description.hpp"
#include "io/tokenizer/token_list.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using tokenizer::Component;
using tokenizer::TokenEntry;
using tokenizer::TokenizerConfig;

constexpr const char* named_templates = "additional_chat_templates";
constexpr std::array template_files{"chat_template.jinja", "chat_template.json", named_templates};
// What they say goes into an edited tokenizer_config.json.
constexpr std::array legacy_files{"special_tokens_map.json", "added_tokens.json"};
constexpr std::array main_files{
    "tokenizer.json", "tokenizer_config.json", "vocab.json",  "merges.txt",
    "vocab.txt",      "spiece.model",          "tekken.json", "sentencepiece.bpe.model"};

// As in TRL, a folder with several gives its default one.
std::string read_template(const fs::path& path) {
  if (!is_present(path))
    throw InputError("chat_template_path {} does not exist; name a Jinja file or a model folder",
                     path.string());
  const std::map<std::string, chat::TemplateSource> templates = chat::find_templates(path);
  const auto found = templates.find("default");
  if (found == templates.end())
    throw InputError("chat_template_path {} has no default chat template; name a Jinja file", path.string());
  const auto& [origin, text] = found->second;
  if (const size_t offset = tokenizer::find_invalid_utf8(text); offset != std::string::npos)
    throw InputError("the chat template {} is not UTF-8 at byte {}; save it as UTF-8", origin, offset + 1);
  return text;
}

const std::string& checked_template(const Settings& settings) {
  const std::string& text = settings.chat_template;
  if (!settings.chat_template_path.empty())
    throw InputError("chat_template and chat_template_path both give the chat template; drop one of them");
  if (text.size() > static_cast<size_t>(jinja::max_template_bytes))
    throw InputError("chat_template has {} bytes, and the limit is {}; shorten it", text.size(),
                     jinja::max_template_bytes);
  if (const size_t offset = tokenizer::find_invalid_utf8(text); offset != std::string::npos)
    throw InputError("chat_template is not UTF-8 at byte {}; give it in UTF-8", offset + 1);
  // A file's or a template's name would become the whole text of every row.
  if (text.find("{{") == std::string::npos && text.find("{%") == std::string::npos)
    throw InputError(
        "chat_template is '{}', which is no Jinja template; give its text, or name a file in "
        "chat_template_path",
        tokenizer::excerpt(text));
  return text;
}

std::string checked_token(const char* setting, const std::string& token) {
  if (token.empty()) throw InputError("{} has an empty token; remove it", setting);
  if (tokenizer::find_invalid_utf8(token) != std::string::npos)
    throw InputError("{} has '{}', which is not UTF-8; give it in UTF-8", setting, tokenizer::excerpt(token));
  return token;
}

// transformers reads the objects of special_tokens_map.json in no other file.
json with_plain_tokens(json value) {
  if (value.contains("content")) return value["content"];
  if (!value.is_structured()) return value;
  for (json& item : value) item = with_plain_tokens(item);
  return value;
}

// tokenizer.json and tokenizer_config.json, as they will be saved.
class EditedTokenizer {
 public:
  EditedTokenizer(const fs::path& folder, const tokenizer::TokenRoles& roles, const TokenizerConfig& config)
      : description_(tokenizer::read_description(folder, config).json()),
        options_(config.options().json()),
        tokens_(description_) {
    for (const TokenEntry& token : tokenizer::configured_tokens(folder, config, roles))
      tokens_.put_if_new(token);
    if (config.is_legacy()) {
      for (const auto& [key, value] : config.token_map().json().items())
        options_[key] = with_plain_tokens(value);
    }
    for (const auto& [role, token] : roles) options_[role] = token;
  }

  void set_template(std::string text) {
    template_ = std::move(text);
    options_.erase("chat_template");
  }

  // As in TRL, a model's template comes with the tokens that it writes, and with its end token.
  void take_template(const fs::path& path) {
    set_template(read_template(path));
    if (!fs::is_directory(path)) return;
    const TokenizerConfig config(path);
    tokenizer::TokenRoles roles = config.named_tokens();
    roles.merge(config.default_tokens(config.family()));
    std::vector<TokenEntry> tokens = tokenizer::listed_tokens(Component::if_present(path / "tokenizer.json"));
    for (const TokenEntry& token : tokenizer::configured_tokens(path, config, {})) tokens.push_back(token);
    for (const TokenEntry& token : tokens) {
      if (!tokens_.is_known(token.content)) tokens_.put(token);
    }
    if (roles.contains("eos_token")) assign("eos_token", roles["eos_token"]);
  }

  void add(const std::string& token) { tokens_.put_if_new({token, false}); }

  void add_special(const std::string& token) {
    tokens_.put({token, true});
    // transformers 5 reads the older name too, unless the newer one is there.
    const bool has_newer = options_.value("extra_special_tokens", json()).is_array();
    if (!has_newer && options_.value("extra_special_tokens", json()).empty())
      options_.erase("extra_special_tokens");
    json& list = options_[has_newer ? "extra_special_tokens" : "additional_special_tokens"];
    if (!list.is_array()) list = json::array();
    if (std::find(list.begin(), list.end(), json(token)) == list.end()) list.push_back(token);
  }

  // A mistyped name would become a new token, which ends every row and which no template writes.
  void end_with(const std::string& token, bool may_be_new) {
    if (!may_be_new && !tokens_.is_known(token)) {
      throw InputError(
          "eos_token '{}' is not in the tokenizer's vocabulary; check its spelling, or give it in "
          "add_special_tokens too if it is meant to be new",
          tokenizer::excerpt(token));
    }
    assign("eos_token", token);
  }

  void assign(const char* role, const std::string& token) {
    tokens_.put_if_new({token, true});
    options_[role] = token;
  }

  void write(const fs::path& folder) {
    json& by_id = options_["added_tokens_decoder"] = json::object();
    for (json token : description_["added_tokens"]) {
      const std::string id = token["id"].dump();
      token.erase("id");
      by_id[id] = std::move(token);
    }
    write_file(folder / "tokenizer.json", description_.dump(2) + "\n");
    write_file(folder / "tokenizer_config.json", options_.dump(2) + "\n");
    for (const char* name : legacy_files) fs::remove(folder / name);
    if (!template_) return;
    for (const char* name : template_files) fs::remove_all(folder / name);
    write_file(folder / "chat_template.jinja", *template_);
  }

 private:
  json description_;
  json options_;
  tokenizer::TokenList tokens_;  // Of description_.
  std::optional<std::string> template_;
};

}  // namespace

bool edits_tokenizer(const Settings& settings) {
  return !settings.chat_template.empty() || !settings.chat_template_path.empty() ||
         !settings.eos_token.empty() || !settings.pad_token.empty() || !settings.add_tokens.empty() ||
         !settings.add_special_tokens.empty();
}

bool is_tokenizer_file(const std::string& name) {
  const auto is_in = [&](const auto& names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  return is_in(main_files) || is_in(legacy_files) || is_in(template_files) ||
         name.starts_with("tokenizer.model") || name.ends_with(".tiktoken") ||
         (name.starts_with("tokenization_") && name.ends_with(".py"));
}

FolderContents read_tokenizer_files(const fs::path& folder) {
  FolderContents files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    if (!is_tokenizer_file(name) || !is_present(entry)) continue;
    if (!entry.is_directory()) {
      files[name] = read_input_file(entry);
      continue;
    }
    for (const fs::directory_entry& inner : fs::directory_iterator(entry)) {
      if (inner.is_regular_file()) files[name / inner.path().filename()] = read_input_file(inner);
    }
  }
  return files;
}

void write_edited_tokenizer(const Settings& settings, const fs::path& source_folder, const fs::path& folder,
                            bool eos_may_be_new) {
  // Loading it also vouches for the description.
  const tokenizer::TokenRoles roles = Tokenizer(source_folder).special_tokens();
  EditedTokenizer edited(source_folder, roles, TokenizerConfig(source_folder));
  if (!settings.chat_template.empty()) edited.set_template(checked_template(settings));
  if (!settings.chat_template_path.empty()) edited.take_template(settings.chat_template_path);
  for (const std::string& token : settings.add_tokens) edited.add(checked_token("add_tokens", token));
  for (const std::string& token : settings.add_special_tokens)
    edited.add_special(checked_token("add_special_tokens", token));
  if (!settings.eos_token.empty())
    edited.end_with(checked_token("eos_token", settings.eos_token), eos_may_be_new);
  if (!settings.pad_token.empty()) edited.assign("pad_token", checked_token("pad_token", settings.pad_token));
  write_files(folder, read_tokenizer_files(source_folder));
  edited.write(folder);
}

}  // namespace troupe
