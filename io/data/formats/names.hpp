// Compares names as people type them.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

// Equal for labels that differ only in case, white space, Unicode form or a full stop at the end.
std::string label_key(std::string_view label);

// Like label_key, for columns, keys and roles: an underscore or a hyphen also counts as a space.
std::string name_key(std::string_view name);

std::string_view without_spaces_around(std::string_view text);

// Whether the text, which must be valid UTF-8, has nothing but white space of any script.
bool is_blank(std::string_view text);

}  // namespace troupe
