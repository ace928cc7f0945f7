#include "io/tokenizer/model.hpp"

#include <fmt/core.h>

#include "io/tokenizer/bpe_model.hpp"
#include "io/tokenizer/unicode.hpp"
#include "io/tokenizer/word_piece_model.hpp"

namespace troupe::tokenizer {
namespace {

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
  if (type == "BPE") return std::make_unique<BpeModel>(component);
  if (type == "WordPiece") return std::make_unique<WordPieceModel>(component);
  if (type == "WordLevel") return std::make_unique<WordLevelModel>(component);
  component.refuse_type(type, "BPE, WordPiece and WordLevel");
}

int32_t Model::id_named_by(const Component& token) const {
  const std::optional<int32_t> id = vocabulary_.id_of(token.text());
  if (!id) token.refuse(fmt::format("is '{}', which the vocabulary lacks", excerpt(token.text())));
  return *id;
}

}  // namespace troupe::tokenizer
