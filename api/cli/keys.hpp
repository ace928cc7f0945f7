// `troupe keys NAME`
#pragma once

#include <string>

#include "core/environment.hpp"

namespace troupe {

struct KeysCommand {
  std::string name;  // The path of the two files, without .key and .key_secret.
  bool json = false;
};

void run_command(const KeysCommand& command, const Environment& environment);

}  // namespace troupe
