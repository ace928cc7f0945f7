#include "io/tokenizer/token_list.hpp"

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace troupe::tokenizer {
namespace {

using nlohmann::json;

// By id: from added_tokens_decoder, or from the older added_tokens.json.
std::map<int32_t, TokenEntry> numbered_tokens(const std::filesystem::path& folder,
                                              const TokenizerConfig& config,
                                              const std::vector<TokenEntry>& special_tokens) {
  std::map<int32_t, TokenEntry> tokens;
  if (config.is_legacy()) {
    std::set<std::string> special;
    for (const TokenEntry& token : special_tokens) special.insert(token.content);
    const Component file = Component::if_present(folder / "added_tokens.json");
    file.for_each_member([&](const std::string& content, const Component& id) {
      tokens[id.id()] = {content, special.contains(content)};
    });
    return tokens;
  }
  const Component decoder = config.options()["added_tokens_decoder"];
  decoder.for_each_member([&](const std::string& key, const Component& token) {
    int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0) token.refuse("must have an id as its key");
    tokens[id] = TokenEntry::read(token, token["special"].flag(false));
  });
  return tokens;
}

// Those with a role, and then the further ones under their names in transformers 5 and 4.
std::vector<TokenEntry> special_tokens_of(const TokenizerConfig& config, const TokenRoles& roles) {
  std::vector<TokenEntry> tokens;
  for (const char* role : token_roles) {
    if (roles.contains(role)) tokens.push_back({roles.at(role), true});
  }
  for (const Component* file : {&config.options(), &config.token_map()}) {
    for (const Component& list : {(*file)["extra_special_tokens"], (*file)["additional_special_tokens"]}) {
      if (!list.is_list()) continue;
      for (const Component& token : list.items()) tokens.push_back(TokenEntry::read(token, true));
    }
    if (!config.is_legacy()) break;
  }
  return tokens;
}

}  // namespace

TokenEntry TokenEntry::read(const Component& token, bool is_special) {
  if (token.is_text()) return {token.text(), is_special};
  return {.content = token["content"].text(),
          .special = is_special,
          .normalized = token["normalized"].flag(!is_special),
          .single_word = token["single_word"].flag(false),
          .lstrip = token["lstrip"].flag(false),
          .rstrip = token["rstrip"].flag(false)};
}

std::vector<TokenEntry> listed_tokens(const Component& description) {
  std::vector<TokenEntry> tokens;
  const Component list = description["added_tokens"];
  if (list.is_null()) return tokens;
  for (const Component& token : list.items())
    tokens.push_back(TokenEntry::read(token, token["special"].flag(false)));
  return tokens;
}

std::vector<TokenEntry> configured_tokens(const std::filesystem::path& folder, const TokenizerConfig& config,
                                          const TokenRoles& roles) {
  const std::vector<TokenEntry> special_tokens = special_tokens_of(config, roles);
  std::vector<TokenEntry> tokens;
  for (const auto& [id, token] : numbered_tokens(folder, config, special_tokens)) tokens.push_back(token);
  tokens.insert(tokens.end(), special_tokens.begin(), special_tokens.end());
  return tokens;
}

TokenList::TokenList(json& description)
    : vocabulary_(description["model"]["vocab"]),
      tokens_(description["added_tokens"]),
      next_id_(vocabulary_.size()) {
  for (uint32_t id = 0; vocabulary_.is_array() && id < vocabulary_.size(); ++id)
    piece_ids_[vocabulary_[id][0].get_ref<const std::string&>()] = id;
  const Component earlier(json{{"added_tokens", std::exchange(tokens_, json::array())}}, "tokenizer.json");
  for (const TokenEntry& token : listed_tokens(earlier)) put(token);
}

std::optional<uint32_t> TokenList::id_in_model(const std::string& content) const {
  if (const auto piece = piece_ids_.find(content); piece != piece_ids_.end()) return piece->second;
  if (vocabulary_.contains(content)) return vocabulary_[content].get<uint32_t>();
  return std::nullopt;
}

bool TokenList::is_known(const std::string& content) const {
  return is_added(content) || id_in_model(content);
}

void TokenList::put(const TokenEntry& token) {
  if (token.content.empty()) return;
  const auto [place, is_new] = places_.try_emplace(token.content, tokens_.size());
  json& entry = tokens_[place->second];
  const uint32_t id = is_new ? id_in_model(token.content).value_or(next_id_) : entry["id"].get<uint32_t>();
  next_id_ = std::max(next_id_, id + 1);
  entry = {{"id", id},
           {"content", token.content},
           {"single_word", token.single_word},
           {"lstrip", token.lstrip},
           {"rstrip", token.rstrip},
           {"normalized", token.normalized},
           {"special", token.special}};
}

void TokenList::put_if_new(const TokenEntry& token) {
  if (!is_added(token.content)) put(token);
}

}  // namespace troupe::tokenizer
