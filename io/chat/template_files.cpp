#include "io/chat/template_files.hpp"

#include <nlohmann/json.hpp>
#include <system_error>

#include "core/error.hpp"
#include "io/chat/jinja/limits.hpp"
#include "io/input_file.hpp"
#include "io/json_file.hpp"

namespace troupe::chat {
namespace {

namespace fs = std::filesystem;

using Templates = std::map<std::string, TemplateSource>;

TemplateSource read_jinja(const fs::path& path) {
  std::string text = read_input_file(path, jinja::max_template_bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return {path.string(), std::move(text)};
}

Templates in_jinja_files(const fs::path& folder) {
  Templates templates;
  if (const fs::path path = folder / "chat_template.jinja"; is_file(path))
    templates["default"] = read_jinja(path);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", ignored))
    if (entry.path().extension() == ".jinja") templates[entry.path().stem()] = read_jinja(entry.path());
  return templates;
}

Templates in_json_file(const fs::path& path) {
  if (!is_file(path)) return {};
  const Json file = read_json_object(path);
  const auto given = file.find("chat_template");
  if (given == file.end() || given->is_null()) return {};
  Templates templates;
  const auto add = [&](const Json& name, const Json& text) {
    if (!name.is_string() || !text.is_string()) {
      throw InputError(
          R"(chat_template in {} must be a string, or a list of objects with "name" and "template")",
          path.string());
    }
    const std::string origin =
        given->is_string() ? "in " + path.string() : fmt::format("{} in {}", name.dump(), path.string());
    templates[name.get<std::string>()] = {origin, text.get<std::string>()};
  };
  if (given->is_array()) {
    for (const Json& entry : *given) {
      const bool complete = entry.contains("name") && entry.contains("template");
      add(complete ? entry["name"] : entry, complete ? entry["template"] : Json());
    }
  } else if (given->is_object()) {
    for (const auto& entry : given->items()) add(entry.key(), entry.value());
  } else {
    add("default", *given);
  }
  return templates;
}

Templates in_folder(const fs::path& folder) {
  Templates templates = in_jinja_files(folder);
  if (templates.empty()) templates = in_json_file(folder / "tokenizer_config.json");
  if (templates.empty()) templates = in_json_file(folder / "chat_template.json");
  return templates;
}

Templates in_source(const fs::path& source) {
  std::error_code ignored;
  Templates templates = fs::is_directory(source, ignored) ? in_folder(source)
                        : source.extension() == ".json"   ? in_json_file(source)
                                                          : Templates{{"default", read_jinja(source)}};
  std::erase_if(templates, [](const auto& entry) { return entry.second.text.empty(); });
  return templates;
}

}  // namespace

bool has_template(const fs::path& source) { return !in_source(source).empty(); }

Templates find_templates(const fs::path& source) {
  Templates templates = in_source(source);
  if (templates.empty()) {
    throw InputError(
        "{} has no chat template, which conversations need; set chat_template_path to a Jinja file, or to "
        "the folder of a model that has one",
        source.string());
  }
  return templates;
}

}  // namespace troupe::chat
