#include "io/tokenizer/component.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "io/json_file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// Sequences are read recursively.
constexpr JsonLimits file_limits{.depth = 64};

// Each step is a pass over every text.
constexpr size_t most_steps = 256;

void visit_steps(const Component& step, const char* key, const std::function<void(const Component&)>& visit) {
  if (step.type() != "Sequence") return visit(step);
  step.allow_only({key});
  const Component list = step[key];
  for (const Component& item : list.items()) visit_steps(item, key, visit);
}

}  // namespace

Component::Component(const std::filesystem::path& path)
    : Component(read_sorted_json_object(path, file_limits), path.string()) {}

Component Component::if_present(const std::filesystem::path& path) {
  return is_present(path) ? Component(path) : Component(nlohmann::json::object(), path.string());
}

Component::Component(nlohmann::json document, std::string name)
    : document_(std::make_shared<nlohmann::json>(std::move(document))),
      value_(document_.get()),
      key_(std::move(name)) {
  TROUPE_ASSERT(value_->is_object());
}

Component::Component(const Component& parent, const nlohmann::json* value, std::string key, int64_t index)
    : value_(value), parent_(&parent), key_(std::move(key)), index_(index) {}

const nlohmann::json& Component::json() const {
  TROUPE_ASSERT(!is_missing());
  return *value_;
}

void Component::replace_members(const nlohmann::json& members) {
  TROUPE_ASSERT(document_ != nullptr);
  document_->update(members);
}

Component Component::operator[](const char* key) const& {
  if (is_null() || !value_->is_object()) refuse("must be an object");
  const auto member = value_->find(key);
  return {*this, member == value_->end() ? nullptr : &*member, key, -1};
}

bool Component::is_null() const { return value_ == nullptr || value_->is_null(); }
bool Component::is_text() const { return !is_null() && value_->is_string(); }
bool Component::is_list() const { return !is_null() && value_->is_array(); }

const std::string& Component::text() const {
  if (!is_text()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Component::short_text(size_t longest) const {
  if (text().size() > longest) refuse_size("has", text().size(), longest);
  return text();
}

const std::string& Component::character() const {
  if (count_characters(text()) != 1)
    refuse(fmt::format("is '{}', and must be one character", excerpt(text())));
  return text();
}

int64_t Component::count() const {
  if (is_null() || !value_->is_number_unsigned()) refuse("must be a whole number, 0 or more");
  return static_cast<int64_t>(std::min<uint64_t>(value_->get<uint64_t>(), INT64_MAX));
}

int32_t Component::id() const {
  // Leaves room to number the added tokens after any id.
  constexpr uint64_t limit = 1 << 30;
  if (is_null() || !value_->is_number_unsigned() || value_->get<uint64_t>() >= limit)
    refuse(fmt::format("must be a whole number from 0 to {}", limit - 1));
  return value_->get<int32_t>();
}

double Component::number() const {
  if (is_null() || !value_->is_number()) refuse("must be a number");
  return value_->get<double>();
}

bool Component::flag(bool if_null) const {
  if (is_null()) return if_null;
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

std::vector<Component> Component::items() const {
  if (!is_list()) refuse("must be a list");
  std::vector<Component> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) items.push_back({*this, &item, "", std::ssize(items)});
  return items;
}

void Component::for_each_member(
    const std::function<void(const std::string& key, const Component&)>& visit) const {
  if (is_null() || !value_->is_object()) refuse("must be an object");
  for (auto member = value_->begin(); member != value_->end(); ++member)
    visit(member.key(), {*this, &*member, member.key(), -1});
}

void Component::for_each_step(const char* key, const std::function<void(const Component&)>& visit) const {
  if (is_null()) return;
  size_t steps = 0;
  visit_steps(*this, key, [&](const Component& step) {
    if (++steps > most_steps)
      refuse(fmt::format("has more than the limit of {} steps; {}", most_steps, tokenise_yourself));
    visit(step);
  });
}

void Component::allow_only(std::initializer_list<std::string_view> keys) const {
  for_each_member([&](const std::string& key, const Component& member) {
    if (key != "type" && std::find(keys.begin(), keys.end(), key) == keys.end())
      member.refuse(fmt::format("is an option that is not supported; {}", tokenise_yourself));
  });
}

void Component::refuse(std::string_view problem) const { throw InputError("{} {}", place(), problem); }

void Component::refuse_size(std::string_view what, size_t bytes, size_t limit) const {
  refuse(fmt::format("{} {} bytes, and the limit is {}; {}", what, bytes, limit, tokenise_yourself));
}

void Component::refuse_type(std::string_view name, std::string_view supported) const {
  refuse(fmt::format("has type {}, which is not supported (only {}); {}", excerpt(name), supported,
                     tokenise_yourself));
}

std::string Component::place() const {
  if (parent_ == nullptr) return key_;
  if (index_ >= 0) return fmt::format("{}[{}]", parent_->place(), index_);
  return fmt::format("{}{}{}", parent_->place(), parent_->parent_ == nullptr ? ": " : ".", excerpt(key_));
}

}  // namespace troupe::tokenizer
