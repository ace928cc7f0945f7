// How a config file's name, from whatever source, becomes the path to open.
#pragma once

#include <functional>
#include <string>

namespace troupe {

// A locator may refuse a name by throwing InputError.
using ConfigLocator = std::function<std::string(const std::string& name)>;

inline std::string as_named(const std::string& name) { return name; }

}  // namespace troupe
