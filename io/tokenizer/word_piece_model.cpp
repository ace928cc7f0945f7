#include "io/tokenizer/word_piece_model.hpp"

#include <algorithm>

#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {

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

}  // namespace troupe::tokenizer
