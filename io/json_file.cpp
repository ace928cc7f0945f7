#include "io/json_file.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

// The library parses any depth, but copies and prints recursively.
constexpr int deepest_json = 200;

bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && depth <= deepest_json; ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (in_string && letter == '\\') ++at;
    if (!in_string && (letter == '[' || letter == '{')) ++depth;
    if (!in_string && (letter == ']' || letter == '}')) --depth;
  }
  return depth > deepest_json;
}

}  // namespace

Json read_json_object(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  if (nests_too_deeply(text))
    throw InputError("{} nests more than {} levels deep, so it is no model's or checkpoint's file",
                     path.string(), deepest_json);
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message opens with its own error code, in brackets.
    const std::string_view reason = error.what();
    throw InputError("{} is not valid JSON:{}", path.string(), reason.substr(reason.find(']') + 1));
  }
  if (!json.is_object())
    throw InputError("{} holds a JSON {}, where an object is needed", path.string(), json.type_name());
  return json;
}

void write_json(const std::filesystem::path& path, const Json& json) {
  write_file(path, json.dump(2) + "\n");
}

}  // namespace troupe
