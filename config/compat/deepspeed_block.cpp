#include "config/compat/deepspeed_block.hpp"

#include <algorithm>

#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

// Whether any `enabled` in it is true; nothing if it has none.
std::optional<bool> enabled_in(const ConfigNode& node) {
  if (const ConfigNode* own = node.find("enabled"))
    return own->text != "auto" && parse_truth(own->text) != false;
  std::optional<bool> found;
  for (const ConfigNode& item : node.items) {
    if (const std::optional<bool> inner = enabled_in(item)) found = found.value_or(false) || *inner;
  }
  return found;
}

bool is_on(const ConfigNode& node) {
  if (!node.is(Kind::scalar)) return enabled_in(node).value_or(!node.items.empty());
  return node.text != "auto" && parse_truth(node.text) != false && parse_number(node.text) != 0.0;
}

}  // namespace

const ConfigNode* DeepSpeedBlock::node(std::string_view key) {
  taken_.emplace_back(key);
  const ConfigNode* entry = node_->find(key);
  return entry == nullptr || entry->is(Kind::null) ? nullptr : entry;
}

std::optional<DeepSpeedBlock> DeepSpeedBlock::block(std::string_view key) {
  const ConfigNode* entry = node(key);
  if (entry == nullptr) return std::nullopt;
  if (!entry->is(Kind::map)) {
    throw InputError("{}: {}{} is {}; it takes an object, in braces", file_->origin_of(*entry), prefix_, key,
                     entry->flat_text());
  }
  return DeepSpeedBlock(*file_, *entry, fmt::format("{}{}.", prefix_, key), *layer_);
}

std::optional<GivenValue> DeepSpeedBlock::value(std::string_view key) {
  const ConfigNode* entry = node(key);
  if (entry == nullptr || entry->text == "auto") return std::nullopt;
  if (!entry->is(Kind::scalar))
    throw InputError("{}: {}{} takes one value, without brackets", file_->origin_of(*entry), prefix_, key);
  return given(*entry, entry->text);
}

std::optional<bool> DeepSpeedBlock::truth(std::string_view key) {
  const std::optional<GivenValue> found = value(key);
  return found ? std::optional(truth_of(key, *found)) : std::nullopt;
}

void DeepSpeedBlock::pin(std::string_view key, const std::string& setting) {
  if (const std::optional<GivenValue> found = value(key)) layer_->pin(setting, *found);
}

void DeepSpeedBlock::ignore(std::string_view keys) {
  for (const std::string_view key : words_of(keys)) {
    if (const ConfigNode* entry = node(key)) layer_->ignore(prefix_ + entry->key, file_->origin_of(*entry));
  }
}

void DeepSpeedBlock::refuse_if_on(std::string_view keys, std::string_view why) {
  for (const std::string_view key : words_of(keys)) {
    if (const ConfigNode* entry = node(key); entry != nullptr && is_on(*entry)) {
      layer_->refusals.add(fmt::format("{}: {}{} is not supported, and {}; remove it or turn it off",
                                       file_->origin_of(*entry), prefix_, key, why));
    }
  }
  ignore(keys);
}

GivenValue DeepSpeedBlock::given(const ConfigNode& entry, std::string text) const {
  return written_as(prefix_ + entry.key, {std::move(text), file_->origin_of(entry)});
}

GivenValue DeepSpeedBlock::given(std::string text) const {
  return {std::move(text), fmt::format("{}, as DeepSpeed's default for {}", file_->origin_of(*node_),
                                       prefix_.substr(0, prefix_.find('.')))};
}

std::vector<std::string> DeepSpeedBlock::unknown_keys() const {
  constexpr size_t most_shown = 20;
  const std::vector<std::string_view> known(taken_.begin(), taken_.end());
  std::vector<std::string> sentences;
  for (const ConfigNode& entry : node_->items) {
    if (std::ranges::count(known, entry.key) > 0) continue;
    sentences.push_back(fmt::format("{}: {}{:.100} is not a key that troupe knows", file_->origin_of(entry),
                                    prefix_, entry.key));
    if (sentences.size() <= most_shown) sentences.back() += suggestion_for(entry.key, known);
  }
  return sentences;
}

void DeepSpeedBlock::refuse_the_rest() const {
  for (const std::string& sentence : unknown_keys()) layer_->refusals.add(sentence);
}

void DeepSpeedBlock::warn_of_the_rest() const {
  for (const ConfigNode& entry : node_->items) {
    if (std::ranges::count(taken_, entry.key) > 0) continue;
    const auto meant =
        std::ranges::find_if(taken_, [&](std::string_view key) { return is_misspelling(entry.key, key); });
    if (meant != taken_.end())
      layer_->refusals.add(fmt::format("{}: {}{} is not a key that troupe knows; write {}, or remove it",
                                       file_->origin_of(entry), prefix_, entry.key, *meant));
  }
  for (const std::string& sentence : unknown_keys())
    layer_->say(NoteKind::warning, sentence + ". It has no effect");
}

}  // namespace troupe
