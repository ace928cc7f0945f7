#include "io/tokenizer/component.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// Sequences are read recursively, and the library copies and writes values so.
constexpr int deepest = 64;
constexpr int64_t largest_file = int64_t{256} << 20;

bool is_deeper_than(const nlohmann::json& value, int depth) {
  return value.is_structured() && std::any_of(value.begin(), value.end(), [&](const nlohmann::json& item) {
           return depth == 0 || is_deeper_than(item, depth - 1);
         });
}

// Not read_json_object: keeping the order of keys takes time quadratic in the size of the vocabulary.
nlohmann::json parse_file(const std::filesystem::path& path) {
  try {
    return nlohmann::json::parse(read_tokenizer_file(path));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    throw InputError("{} is not valid JSON:{}", path.string(),
                     excerpt(reason.substr(reason.find(']') + 1), 200));
  }
}

}  // namespace

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string read_tokenizer_file(const std::filesystem::path& path) {
  if (const int64_t size = File(path, File::Mode::read).size(); size > largest_file) {
    throw InputError("{} has {} bytes, and a tokenizer's file may have {}; check that it is the right file",
                     path.string(), size, largest_file);
  }
  std::string bytes = read_file(path);
  if (bytes.starts_with("version https://git-lfs"))
    throw InputError("{} is a Git LFS pointer; run `git lfs pull` to get the file itself", path.string());
  return bytes;
}

Component::Component(const std::filesystem::path& path) : Component(parse_file(path), path.string()) {}

Component Component::if_present(const std::filesystem::path& path) {
  return {is_present(path) ? parse_file(path) : nlohmann::json::object(), path.string()};
}

Component::Component(nlohmann::json document, std::string name)
    : document_(std::make_shared<const nlohmann::json>(std::move(document))),
      value_(document_.get()),
      key_(std::move(name)) {
  if (!value_->is_object()) refuse("must hold a JSON object");
  if (is_deeper_than(*value_, deepest)) refuse(fmt::format("is nested more than {} deep", deepest));
}

Component::Component(const Component& parent, const nlohmann::json* value, std::string key, int64_t index)
    : value_(value), parent_(&parent), key_(std::move(key)), index_(index) {}

const nlohmann::json& Component::json() const {
  TROUPE_ASSERT(!is_missing());
  return *value_;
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

const std::string& Component::short_text() const {
  constexpr size_t longest = 256;
  if (text().size() > longest)
    refuse(fmt::format("has {} bytes, and the limit is {}", text().size(), longest));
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

void Component::allow_only(std::initializer_list<std::string_view> keys) const {
  for_each_member([&](const std::string& key, const Component& member) {
    if (key != "type" && std::find(keys.begin(), keys.end(), key) == keys.end())
      member.refuse("is an option that is not supported; tokenise the rows yourself and give input_ids");
  });
}

void Component::refuse(std::string_view problem) const { throw InputError("{} {}", place(), problem); }

void Component::refuse_type(std::string_view name, std::string_view supported) const {
  refuse(fmt::format(
      "has type {}, which is not supported (only {}); tokenise the rows yourself and give input_ids",
      excerpt(name), supported));
}

std::string Component::place() const {
  if (parent_ == nullptr) return key_;
  if (index_ >= 0) return fmt::format("{}[{}]", parent_->place(), index_);
  return fmt::format("{}{}{}", parent_->place(), parent_->parent_ == nullptr ? ": " : ".", excerpt(key_));
}

}  // namespace troupe::tokenizer
