// Typed access to one value of a tokenizer's JSON files. Every refusal names the file and the value's place.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::tokenizer {

// The way out of whatever a tokenizer may not have.
constexpr std::string_view tokenise_yourself = "tokenise the rows yourself and give input_ids";

// A component refers to the one that it was taken from, which must outlive it.
class Component {
 public:
  // The whole file, which must hold an object.
  explicit Component(const std::filesystem::path& path);

  // An empty object, if there is no such file.
  static Component if_present(const std::filesystem::path& path);

  // An object that refusals know by this name.
  Component(nlohmann::json document, std::string name);

  const nlohmann::json& json() const;

  // For the whole file. Components that were taken from these members must not be used again.
  void replace_members(const nlohmann::json& members);

  // A missing member is null.
  Component operator[](const char* key) const&;
  Component operator[](const char* key) const&& = delete;

  bool is_missing() const { return value_ == nullptr; }
  bool is_null() const;
  bool is_text() const;
  bool is_list() const;

  // Each refuses a value of another type.
  const std::string& text() const;
  const std::string& short_text(size_t longest = 256) const;  // The default suits what a step inserts.
  const std::string& character() const;
  int32_t id() const;
  int64_t count() const;
  double number() const;
  bool flag(bool if_null) const;
  std::vector<Component> items() const;
  void for_each_member(const std::function<void(const std::string& key, const Component&)>& visit) const;

  const std::string& type() const { return (*this)["type"].text(); }

  // The component itself, or the steps that a Sequence lists under `key`, however nested. Null has none.
  void for_each_step(const char* key, const std::function<void(const Component&)>& visit) const;

  // Refuses any member but these and "type".
  void allow_only(std::initializer_list<std::string_view> keys) const;

  // The file, and the keys that lead here.
  std::string place() const;

  // The message is the place, then `problem`.
  [[noreturn]] void refuse(std::string_view problem) const;
  [[noreturn]] void refuse_size(std::string_view what, size_t bytes, size_t limit) const;
  [[noreturn]] void refuse_type(std::string_view supported) const { refuse_type(type(), supported); }
  [[noreturn]] void refuse_type(std::string_view name, std::string_view supported) const;

 private:
  Component(const Component& parent, const nlohmann::json* value, std::string key, int64_t index);

  std::shared_ptr<nlohmann::json> document_;  // Set only for the whole file.
  const nlohmann::json* value_ = nullptr;     // Null for a missing member.
  const Component* parent_ = nullptr;
  std::string key_;  // The path, for the whole file.
  int64_t index_ = -1;
};

}  // namespace troupe::tokenizer
