// A model's config.json. Its accessors throw InputError, naming the file and the key.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/json_file.hpp"

namespace troupe {

// A key that is null counts as absent.
class ModelConfig {
 public:
  ModelConfig(Json json, std::string source);

  static ModelConfig read(const std::filesystem::path& file);

  const Json& json() const { return *json_; }
  const std::string& source() const { return source_; }
  // The same model with these keys set.
  ModelConfig with(const Json& changes) const;
  // The same model with those of this JSON object's keys that it lacks. A key that is null stays so.
  ModelConfig with_defaults(std::string_view defaults) const;

  // The number of blocks, under whichever key the family uses. with_layers() is a copy with only the first
  // few, whose uncut_layers() are still as many as the stored weights have.
  int64_t layers() const;
  int64_t uncut_layers() const;
  ModelConfig with_layers(int64_t layers) const;

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;  // For the few keys where null differs from absence.

  // Without a fallback the key must be there. Sizes and numbers are positive.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  int64_t count(const std::string& key) const;                   // From 0 up, and 0 if it is absent.
  double amount(const std::string& key, double fallback) const;  // From 0 up.
  double chance(const std::string& key, double fallback) const;  // From 0 to below 1.
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  ModelConfig section(const std::string& key) const;

  // The key may hold one value or a list. An absent key gives an empty list.
  std::vector<int64_t> integers(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;

  // Refuses a key that is there with any other value than this JSON text.
  void require(const std::string& key, std::string_view supported) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

 private:
  std::string layers_key() const;

  template <class T, class Check>
  T get(const std::string& key, const std::optional<T>& fallback, std::string_view wanted, Check check) const;
  template <class T, class Check>
  std::vector<T> list(const std::string& key, std::string_view wanted, Check check) const;

  std::shared_ptr<const Json> json_;
  std::string source_;
};

}  // namespace troupe
