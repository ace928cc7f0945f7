// Settings as a test writes them.
#pragma once

#include <map>
#include <string>

#include "config/settings.hpp"

namespace troupe::test {

using Flags = std::map<std::string, std::string>;

// The right side wins.
inline Flags operator|(Flags base, Flags changes) {
  changes.merge(base);
  return changes;
}

inline GivenSettings given(const Flags& flags) {
  GivenSettings settings;
  for (const auto& [name, text] : flags) settings[name] = {text, "the test"};
  return settings;
}

// For tests that need no model and no data.
inline Settings settings_of(const Flags& flags) {
  return parse_settings(
      given(Flags{{"model_name_or_path", "model"}, {"dataset_name", "rows.jsonl"}} | flags));
}

}  // namespace troupe::test
