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

// A component refers to the one that it was taken from, which must outlive it.
class Component {
 public:
  // The whole file, which must hold an object.
  explicit Component(const std::filesystem::path& path);

  // A missing member is null.
  Component operator[](const char* key) const&;
  Component operator[](const char* key) const&& = delete;

  bool is_null() const;
  bool is_text() const;
  bool is_list() const;

  // Each refuses a value of another type.
  const std::string& text() const;
  int32_t id() const;
  bool flag(bool if_null) const;
  std::vector<Component> items() const;
  void for_each_member(const std::function<void(const std::string& key, const Component&)>& visit) const;

  const std::string& type() const { return (*this)["type"].text(); }

  // Refuses any member but these and "type".
  void allow_only(std::initializer_list<std::string_view> keys) const;

  // The message is the place, then `problem`.
  [[noreturn]] void refuse(std::string_view problem) const;
  [[noreturn]] void refuse_type(std::string_view supported) const;

 private:
  Component(const Component& parent, const nlohmann::json* value, std::string key, int64_t index);

  std::string place() const;

  std::shared_ptr<const nlohmann::json> document_;  // Set only for the whole file.
  const nlohmann::json* value_ = nullptr;           // Null for a missing member.
  const Component* parent_ = nullptr;
  std::string key_;  // The path, for the whole file.
  int64_t index_ = -1;
  int depth_ = 0;
};

}  // namespace troupe::tokenizer
