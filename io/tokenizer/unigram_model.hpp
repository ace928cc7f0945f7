// The "model" of tokenizer.json when it is SentencePiece's unigram model: cuts a word into the pieces whose
// scores have the highest sum.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/model.hpp"

namespace troupe::tokenizer {

class UnigramModel : public Model {
 public:
  explicit UnigramModel(const Component& component);

  // Throws InputError for a character that has no piece, if there is no unknown token either.
  void encode(const Words& words, Encoding& encoding) const override;

 private:
  static constexpr int32_t no_piece = -1;

  // Of a trie over bytes, stored level by level. A node's children end where the next node's begin.
  struct Node {
    int32_t first_child = 0;
    int32_t id = no_piece;
  };

  // The last piece of the best way to cut a word up to some byte.
  struct Cut {
    double score = 0;  // Of all its pieces.
    size_t begin = 0;
    int32_t id = no_piece;
  };

  void build_trie();
  void find_best_cuts(std::string_view word, std::vector<Cut>& cuts) const;
  void append_unknown(const TracedText& text, Range part, Encoding& encoding) const;

  std::vector<double> scores_;  // By id.
  std::vector<Node> nodes_;     // The last one only ends the children of the one before it.
  std::string labels_;          // For each node, the byte that leads to it.
  std::optional<int32_t> unknown_id_;
  double unknown_score_ = 0;
  std::array<std::optional<int32_t>, 256> byte_ids_;  // Empty without byte_fallback.
};

}  // namespace troupe::tokenizer
