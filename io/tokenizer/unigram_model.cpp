#include "io/tokenizer/unigram_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <utility>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {

UnigramModel::UnigramModel(const Component& component) : Model(component) {
  component.allow_only({"vocab", "unk_id", "byte_fallback"});
  const Component pieces = component["vocab"];
  for (const Component& piece : pieces.items()) scores_.push_back(piece.items()[1].number());
  if (scores_.empty()) pieces.refuse("must hold at least one piece");
  // The search may follow a piece from every character of a word.
  constexpr int64_t longest_piece = 1024;
  if (vocabulary().longest_token() > longest_piece)
    pieces.refuse_size("has a token of", vocabulary().longest_token(), longest_piece);
  build_trie();

  constexpr double unknown_penalty = 10;
  unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
  if (const Component id = component["unk_id"]; !id.is_null()) {
    if (id.id() >= vocabulary().size())
      id.refuse(fmt::format("is {}, but there are only {} pieces", id.id(), vocabulary().size()));
    unknown_id_ = id.id();
  }
  if (component["byte_fallback"].flag(false)) byte_ids_ = ids_of_bytes();
}

void UnigramModel::build_trie() {
  // Of equal pieces, the one that the vocabulary finds sorts last.
  std::vector<std::pair<std::string_view, int32_t>> pieces;
  pieces.reserve(scores_.size());
  for (int32_t id = 0; id < vocabulary().size(); ++id) pieces.emplace_back(*vocabulary().token_of(id), id);
  std::sort(pieces.begin(), pieces.end());

  // The pieces that share a node's first `depth` bytes.
  struct Branch {
    size_t begin;
    size_t end;
    size_t depth;
  };
  std::queue<Branch> waiting;
  waiting.push({0, pieces.size(), 0});
  labels_ += '\0';
  for (; !waiting.empty(); waiting.pop()) {
    const Branch branch = waiting.front();
    Node& node = nodes_.emplace_back(Node{static_cast<int32_t>(labels_.size())});
    size_t next = branch.begin;
    while (next < branch.end && pieces[next].first.size() == branch.depth) node.id = pieces[next++].second;
    while (next < branch.end) {
      const size_t first = next;
      const char label = pieces[first].first[branch.depth];
      while (next < branch.end && pieces[next].first[branch.depth] == label) ++next;
      labels_ += label;
      waiting.push({first, next, branch.depth + 1});
    }
  }
  nodes_.push_back({static_cast<int32_t>(labels_.size())});
}

// Viterbi's search. Of two cuts that score the same, the one with the longer last piece stays.
void UnigramModel::find_best_cuts(std::string_view word, std::vector<Cut>& cuts) const {
  cuts.assign(word.size() + 1, {});
  for (size_t begin = 0, next = 0; begin < word.size(); begin = next) {
    next_character(word, next);
    const auto improves = [&](size_t end, double score) {
      return cuts[end].id == no_piece || cuts[begin].score + score > cuts[end].score;
    };
    bool is_piece = false;  // Whether the character is one by itself.
    for (size_t end = begin, node = 0; end < word.size();) {
      const std::string_view labels(labels_.data(), nodes_[node + 1].first_child);
      node = labels.find(word[end++], nodes_[node].first_child);
      if (node == std::string_view::npos) break;
      const int32_t id = nodes_[node].id;
      if (id == no_piece) continue;
      if (improves(end, scores_[id])) cuts[end] = {cuts[begin].score + scores_[id], begin, id};
      is_piece = is_piece || end == next;
    }
    if (is_piece || !improves(next, unknown_score_)) continue;
    if (!unknown_id_) {
      throw InputError("the tokenizer has no piece for '{}', and no unk_id; remove the character, or {}",
                       excerpt(word.substr(begin, next - begin)), tokenise_yourself);
    }
    cuts[next] = {cuts[begin].score + unknown_score_, begin, *unknown_id_};
  }
}

void UnigramModel::encode(const Words& words, Encoding& encoding) const {
  std::vector<Cut> cuts;
  std::vector<std::pair<Range, int32_t>> pieces;  // From the word's end.
  for (const Range word : words.ranges) {
    find_best_cuts(words[word], cuts);
    pieces.clear();
    for (size_t end = cuts.size() - 1; end > 0; end = cuts[end].begin) {
      const Range place = range_of(cuts[end].begin, end).shifted(word.begin);
      // A run of unknown characters makes one token.
      if (cuts[end].id == unknown_id_ && !pieces.empty() && pieces.back().second == unknown_id_) {
        pieces.back().first.begin = place.begin;
      } else {
        pieces.emplace_back(place, cuts[end].id);
      }
    }
    std::reverse(pieces.begin(), pieces.end());
    for (const auto& [place, id] : pieces)
      id == unknown_id_ ? append_unknown(words.text, place, encoding)
                        : append_token(id, words.text, place, encoding);
  }
}

// The run falls back on its bytes only if every one of them has a token.
void UnigramModel::append_unknown(const TracedText& text, Range part, Encoding& encoding) const {
  const auto id_of = [&](char byte) {
    return byte_ids_[static_cast<unsigned char>(byte)].value_or(no_piece);
  };
  const std::optional<int32_t> whole = vocabulary().id_of(text[part]);
  if (whole || std::ranges::any_of(text[part], [&](char byte) { return id_of(byte) == no_piece; }))
    return append_token(whole.value_or(unknown_id_.value_or(no_piece)), text, part, encoding);
  for (int64_t at = part.begin; at < part.end; ++at)
    append_token(id_of(text.bytes[at]), text, {at, at + 1}, encoding);
}

}  // namespace troupe::tokenizer
