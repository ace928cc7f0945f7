#include "io/tokenizer/post_processor.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::tokenizer {
namespace {

using Kind = TemplatePiece::Kind;

int64_t count_of(Kind kind, const std::vector<TemplatePiece>& pieces) {
  return std::count_if(pieces.begin(), pieces.end(), [&](const auto& piece) { return piece.kind == kind; });
}

std::vector<TemplatePiece> read_pieces(const Component& list, const Component& special_tokens) {
  constexpr size_t most_pieces = 1024;
  std::vector<TemplatePiece> pieces;
  for (const Component& item : list.items()) {
    item.allow_only({"Sequence", "SpecialToken"});
    const bool is_sequence = !item["Sequence"].is_null();
    const Component piece = item[is_sequence ? "Sequence" : "SpecialToken"];
    const std::string name = piece["id"].text();
    const int32_t type = piece["type_id"].is_null() ? 0 : piece["type_id"].id();
    if (is_sequence) {
      if (name != "A" && name != "B") piece["id"].refuse("must be A or B");
      pieces.push_back({name == "A" ? Kind::first : Kind::second, type});
    } else {
      const Component token = special_tokens[name.c_str()];
      const Component ids = token["ids"];
      for (const Component& id : ids.items()) pieces.push_back({Kind::token, type, id.id()});
    }
    if (pieces.size() > most_pieces)
      list.refuse(fmt::format("has more than the limit of {} tokens; {}", most_pieces, tokenise_yourself));
  }
  return pieces;
}

int32_t id_of_named_token(const Component& token) {
  const std::vector<Component> parts = token.items();
  if (parts.size() != 2) token.refuse("must hold a token and its id");
  return parts[1].id();
}

}  // namespace

PostProcessor::PostProcessor(const Component& component) {
  component.for_each_step("processors", [this](const Component& step) { add(step); });
}

void PostProcessor::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "TemplateProcessing" || type == "BertProcessing" || type == "RobertaProcessing") {
    if (has_template_)
      component.refuse("is a second step that adds tokens, which is not supported; join the two");
    has_template_ = true;
    type == "TemplateProcessing" ? add_template(component) : add_separators(component);
  } else if (type == "ByteLevel") {
    // It adjusts offsets, and no id.
    component.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
  } else {
    component.refuse_type("BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing and Sequence");
  }
}

void PostProcessor::add_template(const Component& component) {
  component.allow_only({"single", "pair", "special_tokens"});
  single_ = read_pieces(component["single"], component["special_tokens"]);
  if (count_of(Kind::first, single_) != 1 || count_of(Kind::second, single_) != 0)
    component["single"].refuse("must hold sequence A once, and no other");
  pair_ = read_pieces(component["pair"], component["special_tokens"]);
  if (count_of(Kind::first, pair_) != 1 || count_of(Kind::second, pair_) != 1)
    component["pair"].refuse("must hold sequences A and B once each");
}

// RoBERTa puts two separators between a pair, and gives every token the first type.
void PostProcessor::add_separators(const Component& component) {
  const bool is_bert = component.type() == "BertProcessing";
  is_bert ? component.allow_only({"cls", "sep"})
          : component.allow_only({"cls", "sep", "add_prefix_space", "trim_offsets"});
  const int32_t opening = id_of_named_token(component["cls"]);
  const int32_t separator = id_of_named_token(component["sep"]);
  single_ = {{Kind::token, 0, opening}, {Kind::first}, {Kind::token, 0, separator}};
  pair_ = single_;
  if (!is_bert) pair_.push_back(single_.back());
  const int32_t second_type = is_bert ? 1 : 0;
  pair_.insert(pair_.end(), {{Kind::second, second_type}, {Kind::token, second_type, separator}});
}

int64_t PostProcessor::added(bool to_pair) const { return count_of(Kind::token, to_pair ? pair_ : single_); }

int64_t PostProcessor::added_before() const {
  const auto is_sequence = [](const TemplatePiece& piece) { return piece.kind == Kind::first; };
  return std::find_if(single_.begin(), single_.end(), is_sequence) - single_.begin();
}

bool PostProcessor::begin_with(int32_t id) {
  if (added_before() > 0) return false;
  single_.insert(single_.begin(), {Kind::token, 0, id});
  return true;
}

void PostProcessor::apply(std::vector<int32_t>& ids) const {
  const int64_t before = added_before();
  ids.insert(ids.begin(), before, 0);
  for (int64_t index = 0; index < std::ssize(single_); ++index) {
    if (index < before) ids[index] = single_[index].id;
    if (index > before) ids.push_back(single_[index].id);
  }
}

Segments PostProcessor::join(std::span<const int32_t> first, std::span<const int32_t> second,
                             bool is_pair) const {
  Segments segments;
  for (const TemplatePiece& piece : is_pair ? pair_ : single_) {
    const std::span<const int32_t> sequence = piece.kind == Kind::first ? first : second;
    const std::span<const int32_t> ids = piece.kind == Kind::token ? std::span(&piece.id, 1) : sequence;
    segments.ids.insert(segments.ids.end(), ids.begin(), ids.end());
    segments.types.resize(segments.ids.size(), piece.type);
  }
  return segments;
}

}  // namespace troupe::tokenizer
