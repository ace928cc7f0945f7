#include "io/json_file.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {

Json read_json_object(const std::filesystem::path& path) {
  Json json;
  try {
    json = Json::parse(read_file(path));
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
