// Shell completion, made from the command line's own declarations.
#pragma once

#include <string>

namespace CLI {
class App;
}

namespace troupe {

// For bash, and for zsh through its bashcompinit.
std::string completion_script(const CLI::App& app);

}  // namespace troupe
