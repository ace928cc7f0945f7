#include "config/yaml_settings.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "config/declarations.hpp"
#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

std::string text_of(const YAML::Node& node, const std::string& name, const std::string& origin) {
  if (node.IsScalar()) return node.Scalar();
  const auto is_plain = [](const auto& entry) {
    return entry.first.IsScalar() && (entry.second.IsScalar() || entry.second.IsNull());
  };
  if (!node.IsMap() || !std::all_of(node.begin(), node.end(), is_plain)) {
    throw InputError("{}: {} takes one value, or a map of plain values", origin, name);
  }
  YAML::Emitter line;
  line << YAML::Flow << YAML::BeginMap;
  for (const auto& entry : node) line << YAML::Key << entry.first << YAML::Value << entry.second;
  line << YAML::EndMap;
  return line.c_str();
}

void check_setting(const std::string& name, bool is_map, const std::string& origin) {
  declaration_of(name, origin);
  if (is_map && !name.ends_with("_kwargs"))
    throw InputError("{}: {} takes one value, not a map", origin, name);
}

GivenSettings read_map(const std::string& text, const std::string& source, decltype(&check_setting) check) {
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: this is not valid YAML or JSON: {}", source, error.mark.line + 1, error.msg);
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.empty()) return {};
  if (documents.size() > 1 || !documents[0].IsMap())
    throw InputError("{} must be one map of `name: value` entries", source);

  GivenSettings given;
  for (const auto& entry : documents[0]) {
    std::string name = entry.first.Scalar();
    std::replace(name.begin(), name.end(), '-', '_');
    const std::string origin = fmt::format("{}:{}", source, entry.first.Mark().line + 1);
    if (check != nullptr) check(name, entry.second.IsMap(), origin);
    if (entry.second.IsNull()) continue;
    const auto [earlier, added] =
        given.emplace(name, GivenValue{text_of(entry.second, name, origin), origin});
    if (!added)
      throw InputError("{}: {} is already set at {}; keep one", origin, name, earlier->second.origin);
  }
  return given;
}

}  // namespace

GivenSettings read_yaml_map(const std::string& text, const std::string& source) {
  return read_map(text, source, nullptr);
}

GivenSettings read_job_file(const std::filesystem::path& path) {
  return read_map(read_file(path), path.string(), check_setting);
}

}  // namespace troupe
