#include "io/tokenizer/model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "io/tokenizer/bpe_model.hpp"
#include "io/tokenizer/unicode.hpp"
#include "io/tokenizer/unigram_model.hpp"

namespace troupe::tokenizer {
namespace {

// BERT's model: cuts a word into the longest tokens that fit, from the left.
class WordPieceModel : public Model {
 public:
  explicit WordPieceModel(const Component& component);

  // A word that is too long, or that the tokens do not cover, becomes one unknown token.
  void encode(const Words& words, Encoding& encoding) const override;

 private:
  bool append_pieces(const TracedText& text, Range word, Encoding& encoding) const;

  int32_t unknown_id_;
  std::string prefix_;  // Opens every token but a word's first.
  int64_t most_characters_;
};

WordPieceModel::WordPieceModel(const Component& component)
    : Model(component),
      unknown_id_(id_named_by(component["unk_token"])),
      prefix_(component["continuing_subword_prefix"].short_text()),
      most_characters_(component["max_input_chars_per_word"].count()) {
  component.allow_only({"vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
  // The search for a word's pieces takes time cubic in this.
  constexpr int64_t longest_piece = 1024;
  if (vocabulary().longest_token() > longest_piece)
    component["vocab"].refuse_size("has a token of", vocabulary().longest_token(), longest_piece);
}

void WordPieceModel::encode(const Words& words, Encoding& encoding) const {
  for (const Range word : words.ranges) {
    const size_t before = encoding.ids.size();
    if (count_characters(words[word]) <= most_characters_ && append_pieces(words.text, word, encoding))
      continue;
    encoding.ids.resize(before);
    if (words.text.is_traced()) encoding.spans.resize(before);
    append_token(unknown_id_, words.text, word, encoding);
  }
}

bool WordPieceModel::append_pieces(const TracedText& text, Range word, Encoding& encoding) const {
  std::string token;
  for (Range piece = word; piece.begin < word.end; piece.begin = piece.end) {
    piece.end = std::min(word.end, piece.begin + vocabulary().longest_token());
    token.assign(piece.begin == word.begin ? std::string_view() : prefix_).append(text[piece]);
    // Tokens are valid UTF-8, so a piece that ends within a character matches none.
    std::optional<int32_t> id;
    for (; !piece.empty(); --piece.end, token.pop_back()) {
      id = vocabulary().id_of(token);
      if (id) break;
    }
    if (!id) return false;
    append_token(*id, text, piece, encoding);
  }
  return true;
}

// One token for each word.
class WordLevelModel : public Model {
 public:
  explicit WordLevelModel(const Component& component)
      : Model(component), unknown_id_(id_named_by(component["unk_token"])) {
    component.allow_only({"vocab", "unk_token"});
  }

  void encode(const Words& words, Encoding& encoding) const override {
    for (const Range word : words.ranges)
      append_token(vocabulary().id_of(words[word]).value_or(unknown_id_), words.text, word, encoding);
  }

 private:
  int32_t unknown_id_;
};

// Old files, GPT-2's and BERT's among them, name no type.
std::string type_of(const Component& model) {
  if (!model["type"].is_null()) return model.type();
  if (!model["merges"].is_null()) return "BPE";
  if (!model["max_input_chars_per_word"].is_null()) return "WordPiece";
  return model["vocab"].is_list() ? "Unigram" : "WordLevel";
}

}  // namespace

std::unique_ptr<Model> Model::read(const Component& component) {
  const std::string type = type_of(component);
  if (type == "Unigram") return std::make_unique<UnigramModel>(component);
  if (component["vocab"].is_list()) component["vocab"].refuse("must be an object");
  if (type == "BPE") return std::make_unique<BpeModel>(component);
  if (type == "WordPiece") return std::make_unique<WordPieceModel>(component);
  if (type == "WordLevel") return std::make_unique<WordLevelModel>(component);
  component.refuse_type(type, "BPE, Unigram, WordPiece and WordLevel");
}

int32_t Model::id_named_by(const Component& token) const {
  const std::optional<int32_t> id = vocabulary_.id_of(token.text());
  if (!id) token.refuse(fmt::format("is '{}', which the vocabulary lacks", excerpt(token.text())));
  return *id;
}

std::array<std::optional<int32_t>, 256> Model::ids_of_bytes() const {
  std::array<std::optional<int32_t>, 256> ids;
  for (size_t byte = 0; byte < ids.size(); ++byte)
    ids[byte] = vocabulary_.id_of(fmt::format("<0x{:02X}>", byte));
  return ids;
}

}  // namespace troupe::tokenizer
