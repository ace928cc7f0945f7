#include "config/settings_notes.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

// The service's database holds names with this prefix.
constexpr std::string_view prefix = "aside ";

}  // namespace

std::string note_name(NoteKind kind, std::string_view key) {
  return fmt::format("{}{} {}", prefix, static_cast<int>(kind), key);
}

bool is_note(std::string_view name) { return name.starts_with(prefix); }

GivenSettings notes_in(const GivenSettings& given, NoteKind kind) {
  const std::string start = note_name(kind, "");
  GivenSettings found;
  for (const auto& [name, value] : given) {
    if (name.starts_with(start)) found[name.substr(start.size())] = value;
  }
  return found;
}

GivenSettings without_notes(GivenSettings given) {
  std::erase_if(given, [](const auto& entry) { return is_note(entry.first); });
  return given;
}

}  // namespace troupe
