#include "model/model_config.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace troupe {
namespace {

// Far above any real model, and low enough that products of two or three sizes cannot overflow.
constexpr int64_t largest_size = 1 << 20;
// Planning takes time quadratic in the blocks.
constexpr int64_t most_layers = 1024;

}  // namespace

ModelConfig::ModelConfig(Json json, std::string source)
    : json_(std::make_shared<Json>(std::move(json))), source_(std::move(source)) {}

ModelConfig ModelConfig::read(const std::filesystem::path& file) {
  return {read_json_object(file), file.string()};
}

ModelConfig ModelConfig::with(const Json& changes) const {
  Json json = *json_;
  json.update(changes);
  return {std::move(json), source_};
}

ModelConfig ModelConfig::with_defaults(std::string_view defaults) const {
  Json json = *json_;
  const Json all = Json::parse(defaults);
  for (const auto& [key, value] : all.items()) {
    if (!json.contains(key)) json[key] = value;
  }
  return {std::move(json), source_};
}

std::string ModelConfig::layers_key() const {
  for (const char* key : {"n_layer", "n_layers"}) {
    if (has(key) && !has("num_hidden_layers")) return key;
  }
  return "num_hidden_layers";
}

int64_t ModelConfig::layers() const {
  const int64_t layers = size(layers_key());
  if (layers > most_layers) refuse(layers_key(), fmt::format("the limit is {} layers", most_layers));
  return layers;
}

int64_t ModelConfig::uncut_layers() const {
  return std::clamp(size("uncut_layers", layers()), layers(), most_layers);
}

ModelConfig ModelConfig::with_layers(int64_t layers) const {
  return with({{layers_key(), layers}, {"uncut_layers", uncut_layers()}});
}

bool ModelConfig::has(const std::string& key) const {
  return json_->contains(key) && !json_->at(key).is_null();
}

bool ModelConfig::is_null(const std::string& key) const { return json_->contains(key) && !has(key); }

template <class T, class Check>
T ModelConfig::get(const std::string& key, const std::optional<T>& fallback, std::string_view wanted,
                   Check check) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key) || !check(json_->at(key))) refuse(key, fmt::format("it must be {}", wanted));
  return json_->at(key).get<T>();
}

template <class T, class Check>
std::vector<T> ModelConfig::list(const std::string& key, std::string_view wanted, Check check) const {
  if (!has(key)) return {};
  const Json& given = json_->at(key);
  const Json items = given.is_array() ? given : Json::array({given});
  if (!std::all_of(items.begin(), items.end(), check))
    refuse(key, fmt::format("it must be {} or a list of them", wanted));
  return items.get<std::vector<T>>();
}

int64_t ModelConfig::size(const std::string& key, std::optional<int64_t> fallback) const {
  return get(key, fallback, fmt::format("a whole number from 1 to {}", largest_size), [](const Json& value) {
    return value.is_number_integer() && value >= 1 && value <= largest_size;
  });
}

double ModelConfig::number(const std::string& key, std::optional<double> fallback) const {
  return get(key, fallback, "a positive number",
             [](const Json& value) { return value.is_number() && value > 0; });
}

int64_t ModelConfig::count(const std::string& key) const {
  return has(key) && json_->at(key) != 0 ? size(key) : 0;
}

double ModelConfig::amount(const std::string& key, double fallback) const {
  return get<double>(key, fallback, "a number from 0 up",
                     [](const Json& value) { return value.is_number() && value >= 0; });
}

double ModelConfig::chance(const std::string& key, double fallback) const {
  return get<double>(key, fallback, "a number from 0 to below 1", [](const Json& value) {
    return value.is_number() && value >= 0 && value.get<float>() < 1;
  });
}

std::string ModelConfig::text(const std::string& key, const std::optional<std::string>& fallback) const {
  return get(key, fallback, "text", [](const Json& value) { return value.is_string(); });
}

bool ModelConfig::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, fallback, "true or false", [](const Json& value) { return value.is_boolean(); });
}

ModelConfig ModelConfig::section(const std::string& key) const {
  if (has(key) && !json_->at(key).is_object()) refuse(key, "it must be an object");
  return {has(key) ? json_->at(key) : Json::object(), fmt::format("{}, in {}", source_, key)};
}

std::vector<int64_t> ModelConfig::integers(const std::string& key) const {
  return list<int64_t>(key, "a whole number", [](const Json& value) { return holds_integer(value); });
}

std::vector<double> ModelConfig::numbers(const std::string& key) const {
  return list<double>(key, "a positive number",
                      [](const Json& value) { return value.is_number() && value > 0; });
}

std::vector<std::string> ModelConfig::texts(const std::string& key) const {
  return list<std::string>(key, "text", [](const Json& value) { return value.is_string(); });
}

void ModelConfig::require(const std::string& key, std::string_view supported) const {
  if (has(key) && json_->at(key) != Json::parse(supported))
    refuse(key, fmt::format("troupe supports only {}", supported));
}

void ModelConfig::refuse(const std::string& key, std::string_view reason) const {
  const std::string value = has(key) ? json_->at(key).dump(-1, ' ', true) : "missing";
  throw InputError("{}: {} is {:.200}; {}", source_, key, value, reason);
}

}  // namespace troupe
