// Finds a model's chat templates where transformers looks for them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace troupe::chat {

struct TemplateSource {
  std::string origin;  // For messages.
  std::string text;
};

// By name, where a lone template is "default". `source` is a model's folder or a Jinja file. Throws
// InputError if there is none.
std::map<std::string, TemplateSource> find_templates(const std::filesystem::path& source);

// A template that is there but cannot be read is an InputError, and no reason to do without.
bool has_template(const std::filesystem::path& source);

}  // namespace troupe::chat
