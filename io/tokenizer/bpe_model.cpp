#include "io/tokenizer/bpe_model.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <queue>
#include <utility>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

void check_options(const Component& model) {
  model.allow_only({"vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges",
                    "continuing_subword_prefix", "end_of_word_suffix"});
  const std::string problem = fmt::format("is set, which is not supported; {}", tokenise_yourself);
  if (!model["dropout"].is_null()) model["dropout"].refuse(problem);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].is_null() && !model[key].text().empty()) model[key].refuse(problem);
  }
}

// A merge is spelled "a b" or ["a", "b"].
std::array<std::string_view, 2> halves_of(const Component& merge) {
  if (merge.is_text()) {
    const std::string_view text = merge.text();
    const size_t space = text.find(' ');
    if (std::count(text.begin(), text.end(), ' ') == 1)
      return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<Component> halves = merge.items(); halves.size() == 2) {
    return {halves[0].text(), halves[1].text()};
  }
  merge.refuse("must name two tokens");
}

}  // namespace

struct BpeModel::Workspace {
  // A node of a linked list. One that was merged into its left neighbour has the id `none`.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    Merge merge{};  // With the next symbol.
  };

  // The symbol stands for the word's next `bytes` bytes.
  void add(int32_t id, int64_t bytes) {
    const auto position = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, position - 1, position + 1});
    if (is_traced) places.push_back({done, done + bytes});
    done += bytes;
  }

  bool is_traced = false;
  int64_t done = 0;           // In the text of the words.
  std::vector<Range> places;  // Of the symbols before any merge, if the text is traced.
  std::vector<Symbol> symbols;
  // rank << 32 | position, so the lowest rank comes first, and the leftmost among equals.
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> candidates;
};

BpeModel::BpeModel(const Component& component)
    : Model(component),
      fuse_unknown_(component["fuse_unk"].flag(false)),
      ignore_merges_(component["ignore_merges"].flag(false)) {
  check_options(component);
  read_merges(component["merges"]);
  if (!component["unk_token"].is_null()) unknown_id_ = id_named_by(component["unk_token"]);
  for (char32_t character = 0; character < character_ids_.size(); ++character) {
    std::string token;
    append_character(token, character);
    character_ids_[character] = vocabulary().id_of(token);
  }
  if (component["byte_fallback"].flag(false)) byte_ids_ = ids_of_bytes();
}

void BpeModel::read_merges(const Component& component) {
  const std::vector<Component> merges = component.items();
  merges_.resize(std::bit_ceil(2 * merges.size() + 1));
  int32_t rank = 0;
  for (const Component& merge : merges) {
    if (merge.is_text() && merge.text().starts_with("#version")) continue;
    const auto id_of = [&](std::string_view token) {
      const std::optional<int32_t> id = vocabulary().id_of(token);
      if (!id) merge.refuse(fmt::format("needs the token '{}', which the vocabulary lacks", excerpt(token)));
      return *id;
    };
    const auto [left, right] = halves_of(merge);
    const Merge entry{id_of(left), id_of(right), rank++, id_of(std::string(left).append(right))};
    merges_[slot_of(entry.left, entry.right)] = entry;
  }
}

// The pair's slot, or the empty slot that it would take.
size_t BpeModel::slot_of(int32_t left, int32_t right) const {
  const uint64_t key = static_cast<uint64_t>(left) << 30 | static_cast<uint64_t>(right);
  for (size_t probe = key * 0x9E3779B97F4A7C15 >> 36;; ++probe) {
    const size_t slot = probe & (merges_.size() - 1);
    const Merge& merge = merges_[slot];
    if (merge.rank == none || (merge.left == left && merge.right == right)) return slot;
  }
}

void BpeModel::encode(const Words& words, Encoding& encoding) const {
  Workspace workspace;
  workspace.is_traced = words.text.is_traced();
  for (const Range word : words.ranges) {
    if (const std::optional<int32_t> whole =
            ignore_merges_ ? vocabulary().id_of(words[word]) : std::nullopt) {
      append_token(*whole, words.text, word, encoding);
      continue;
    }
    workspace.done = word.begin;
    start_symbols(words[word], workspace);
    merge_symbols(workspace);
    for (int32_t position = workspace.symbols.empty() ? none : 0; position != none;) {
      const Workspace::Symbol& symbol = workspace.symbols[position];
      encoding.ids.push_back(symbol.id);
      if (workspace.is_traced) {
        const Range last = symbol.next == none ? workspace.places.back() : workspace.places[symbol.next - 1];
        encoding.spans.push_back(words.text.source_of({workspace.places[position].begin, last.end}));
      }
      position = symbol.next;
    }
  }
}

void BpeModel::start_symbols(std::string_view word, Workspace& workspace) const {
  constexpr size_t longest = std::numeric_limits<int32_t>::max();
  if (word.size() > longest)
    throw InputError("a word of {} bytes exceeds the limit of {}; split the text", word.size(), longest);
  workspace.symbols.clear();
  workspace.places.clear();
  // As in `tokenizers`, an unknown token waits for the next known character, and byte tokens overtake it.
  int64_t unknown_bytes = 0;
  const auto add_unknown = [&] {
    if (unknown_bytes > 0) workspace.add(*unknown_id_, std::exchange(unknown_bytes, 0));
  };
  for (size_t offset = 0; offset < word.size();) {
    const size_t start = offset;
    const char32_t character = next_character(word, offset);
    const std::string_view bytes = word.substr(start, offset - start);
    const std::optional<int32_t> id =
        character < character_ids_.size() ? character_ids_[character] : vocabulary().id_of(bytes);
    if (id) {
      add_unknown();
      workspace.add(*id, std::ssize(bytes));
    } else if (!start_bytes(bytes, workspace)) {
      if (!fuse_unknown_) add_unknown();
      (unknown_id_ ? unknown_bytes : workspace.done) += std::ssize(bytes);
    }
  }
  add_unknown();
  if (!workspace.symbols.empty()) workspace.symbols.back().next = none;
}

// Adds a symbol for each byte, if each has a token.
bool BpeModel::start_bytes(std::string_view character, Workspace& workspace) const {
  const auto id_of = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)].value_or(none); };
  if (std::any_of(character.begin(), character.end(), [&](char byte) { return id_of(byte) == none; }))
    return false;
  for (const char byte : character) workspace.add(id_of(byte), 1);
  return true;
}

void BpeModel::merge_symbols(Workspace& workspace) const {
  std::vector<Workspace::Symbol>& symbols = workspace.symbols;
  const auto propose = [&](int32_t position) {
    Workspace::Symbol& symbol = symbols[position];
    symbol.merge = symbol.next == none ? Merge{} : merges_[slot_of(symbol.id, symbols[symbol.next].id)];
    if (symbol.merge.rank != none) workspace.candidates.push(int64_t{symbol.merge.rank} << 32 | position);
  };
  for (int32_t position = 0; position < std::ssize(symbols); ++position) propose(position);

  while (!workspace.candidates.empty()) {
    const int64_t candidate = workspace.candidates.top();
    workspace.candidates.pop();
    const auto position = static_cast<int32_t>(candidate);
    Workspace::Symbol& left = symbols[position];
    // A candidate goes stale when either of its symbols changes.
    if (left.id == none || left.merge.rank != candidate >> 32) continue;
    Workspace::Symbol& right = symbols[left.next];
    left.id = left.merge.result;
    left.next = right.next;
    right.id = none;
    if (left.next != none) symbols[left.next].previous = position;
    if (left.previous != none) propose(left.previous);
    propose(position);
  }
}

}  // namespace troupe::tokenizer
