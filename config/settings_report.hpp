// What a person should know about how a job's settings were understood.
#pragma once

#include "config/settings.hpp"

namespace troupe {

struct SettingsReport {
  // Takes what resolve_settings returns.
  explicit SettingsReport(const GivenSettings& resolved);

  std::vector<std::string> warnings;  // Includes a line for each source with settings that have no effect.
  std::vector<std::string> remarks;
  std::string defaults;  // A line on those that differ from TRL's, if the job relies on any.
};

}  // namespace troupe
