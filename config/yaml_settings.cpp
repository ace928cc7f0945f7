#include "config/yaml_settings.hpp"

#include <algorithm>

#include "config/compat/foreign_flags.hpp"
#include "config/config_limits.hpp"
#include "config/setting_value.hpp"
#include "config/yaml_tree.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

// Gives an entry's text, or nothing to leave it out.
using EntryReader = std::optional<std::string> (*)(const std::string& name, const ConfigNode& entry,
                                                   const std::string& origin);

std::optional<std::string> plain_text(const std::string& name, const ConfigNode& entry,
                                      const std::string& origin) {
  if (entry.is(Kind::null)) return std::nullopt;
  if (!entry.is(Kind::scalar))
    throw InputError("{}: {} takes one value, not a {}", origin, name, entry.is(Kind::map) ? "map" : "list");
  return entry.text;
}

std::optional<std::string> setting_text(const std::string& name, const ConfigNode& entry,
                                        const std::string& origin) {
  const Takes takes = what_it_takes(name, origin);
  // To TRL, this null means no limit rather than the default one.
  if (entry.is(Kind::null) && (name == "max_length" || name == "max_seq_length")) return "None";
  if (entry.is(Kind::null) || entry.is(Kind::scalar)) return plain_text(name, entry, origin);
  if (takes == Takes::anything || (takes != Takes::list && find_declaration(name) == nullptr))
    return entry.json();
  if (takes != Takes::list || (entry.is(Kind::map) && name != "dataset_columns"))
    return plain_text(name, entry, origin);
  std::vector<std::string> items;
  for (const ConfigNode& item : entry.items) {
    if (!item.is(Kind::scalar))
      throw InputError("{}: the items of {} must be plain text; put quotes around them", origin, name);
    items.push_back(entry.is(Kind::map) ? item.key + "=" + item.text : item.text);
  }
  return list_text(items);
}

GivenSettings read_map(const std::string& text, const std::string& source, EntryReader text_of,
                       Refusals& refusals) {
  GivenSettings given;
  for (const ConfigNode& entry : read_yaml(text, source).items) {
    refusals.attempt([&] {
      std::string name = entry.key;
      std::replace(name.begin(), name.end(), '-', '_');
      const std::string origin = fmt::format("{}:{}", source, entry.line);
      const std::optional<std::string> written = text_of(name, entry, origin);
      if (written && !given.emplace(name, GivenValue{*written, origin}).second)
        throw InputError("{}: {} is already set at {}; keep one", origin, name, given.at(name).origin);
    });
  }
  return given;
}

}  // namespace

GivenSettings read_yaml_map(const std::string& text, const std::string& source) {
  Refusals refusals;
  GivenSettings given = read_map(text, source, plain_text, refusals);
  refusals.throw_if_any();
  return given;
}

bool holds_settings(const std::filesystem::path& path) {
  constexpr size_t most_bytes = size_t{64} << 10;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) || std::filesystem::file_size(path, error) > most_bytes)
    return false;
  try {
    const ConfigNode root = read_yaml(read_config_file(path, "the job file", most_bytes), path.string());
    return std::ranges::any_of(
        root.items, [](const ConfigNode& entry) { return find_declaration(entry.key) != nullptr; });
  } catch (const InputError&) {
    return false;
  }
}

GivenSettings read_job_file(const std::filesystem::path& path, Refusals& refusals) {
  if (path.extension() == ".py") {
    throw InputError("{} is a script, which troupe does not run; leave it out, and keep its flags",
                     path.string());
  }
  return read_map(read_config_file(path, "the job file", most_yaml_bytes), path.string(), setting_text,
                  refusals);
}

}  // namespace troupe
