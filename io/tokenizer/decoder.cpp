#include "io/tokenizer/decoder.hpp"

#include <charconv>
#include <cstdint>
#include <utility>

#include "io/tokenizer/byte_alphabet.hpp"
#include "io/tokenizer/metaspace.hpp"
#include "io/tokenizer/replacement.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

using Tokens = Decoder::Tokens;

// An earlier step may have left parts of characters.
bool is_text(std::string_view token) { return find_invalid_utf8(token) == std::string_view::npos; }

size_t size_of(const Tokens& tokens) {
  size_t size = 0;
  for (const std::string& token : tokens) size += token.size() + 1;
  return size;
}

std::string joined(const Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

size_t first_joined(Stretch stretch) { return stretch == Stretch::whole_text ? 1 : 0; }

void separate_by_spaces(Tokens& tokens, Stretch stretch) {
  for (size_t index = first_joined(stretch); index < tokens.size(); ++index) tokens[index].insert(0, 1, ' ');
}

// "<0x0A>" is the byte 0A.
void restore_bytes(Tokens& tokens, Stretch) {
  for (std::string& token : tokens) {
    if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') continue;
    uint8_t byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
      token.assign(1, static_cast<char>(byte));
  }
}

struct JoinWordPieces {
  std::string prefix;
  bool tidies;  // Closes up English punctuation and contractions.

  void operator()(Tokens& tokens, Stretch stretch) const {
    static constexpr std::pair<std::string_view, std::string_view> tidyings[] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t index = 0; index < tokens.size(); ++index) {
      std::string& token = tokens[index];
      if (index >= first_joined(stretch))
        token.starts_with(prefix) ? token.erase(0, prefix.size()) : token.insert(0, 1, ' ');
      if (!tidies) continue;
      for (const auto& [from, to] : tidyings) replace_all(token, from, to);
    }
  }
};

struct RestoreSpaces {
  Metaspace metaspace;

  void operator()(Tokens& tokens, Stretch stretch) const {
    const size_t first = metaspace.prepend == Metaspace::Prepend::never ? 0 : first_joined(stretch);
    for (size_t index = 0; index < tokens.size(); ++index)
      replace_all(tokens[index], metaspace.marker, index < first ? "" : " ");
  }
};

struct Strip {
  std::string character;
  int64_t most_left;
  int64_t most_right;
  bool is_fused;  // The token's ends are those of the text.

  void operator()(Tokens& tokens, Stretch stretch) const {
    if (is_fused && stretch == Stretch::continuation) return;
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int64_t n = 0; n < most_left && rest.starts_with(character); ++n)
        rest.remove_prefix(character.size());
      for (int64_t n = 0; n < most_right && rest.ends_with(character); ++n)
        rest.remove_suffix(character.size());
      token = std::string(rest);
    }
  }
};

struct Replace {
  Replacement replacement;

  void operator()(Tokens& tokens, Stretch) const {
    for (std::string& token : tokens) {
      if (is_text(token)) token = replacement({.bytes = token}).bytes;
    }
  }
};

}  // namespace

Decoder::Decoder(const Component& component, bool tokens_spell_bytes) {
  if (!component.is_null()) {
    component.for_each_step("decoders", [this](const Component& step) { add(step); });
  } else if (tokens_spell_bytes) {
    add_byte_level();
  } else {
    steps_.emplace_back(separate_by_spaces);
  }
}

void Decoder::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "ByteLevel") {
    component.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
    add_byte_level();
  } else if (type == "WordPiece") {
    component.allow_only({"prefix", "cleanup"});
    steps_.emplace_back(JoinWordPieces{component["prefix"].short_text(), component["cleanup"].flag(true)});
  } else if (type == "Metaspace") {
    steps_.emplace_back(RestoreSpaces{Metaspace(component)});
  } else if (type == "Replace") {
    steps_.emplace_back(Replace{Replacement(component)});
  } else if (type == "ByteFallback") {
    component.allow_only({});
    steps_.emplace_back(restore_bytes);
  } else if (type == "Fuse") {
    component.allow_only({});
    add_fuse();
  } else if (type == "Strip") {
    component.allow_only({"content", "start", "stop"});
    steps_.emplace_back(Strip{component["content"].character(), component["start"].count(),
                              component["stop"].count(), is_fused_});
  } else {
    component.refuse_type("ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece and Sequence");
  }
}

void Decoder::add_byte_level() {
  steps_.emplace_back([](Tokens& tokens, Stretch) {
    for (std::string& token : tokens) {
      if (is_text(token)) token = bytes_of(token);
    }
  });
  add_fuse();
  is_byte_level_ = true;
}

void Decoder::add_fuse() {
  steps_.emplace_back([](Tokens& tokens, Stretch) { tokens = {joined(tokens)}; });
  is_fused_ = true;
}

std::string Decoder::apply(Tokens tokens, Stretch stretch) const {
  const size_t given = size_of(tokens);
  for (const auto& step : steps_) {
    step(tokens, stretch);
    check_growth(given, size_of(tokens));
  }
  return joined(tokens);
}

}  // namespace troupe::tokenizer
