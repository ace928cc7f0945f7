// Resolves a job's settings as a supervisor does.
#pragma once

#include <fmt/format.h>

#include "config/resolution.hpp"
#include "config/settings_report.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

struct Resolved {
  explicit Resolved(const Flags& flags, int64_t gpus = 1, int64_t machines = 1)
      : all(resolve_settings(given(Flags{{"model_name_or_path", "model"}} | flags), machines, gpus)),
        settings(parse_settings(without_notes(all))) {}

  std::string report() const {
    const SettingsReport lines(all);
    return fmt::format("{}\n{}{}", fmt::join(lines.warnings, "\n"), fmt::join(lines.remarks, "\n"),
                       lines.defaults);
  }

  GivenSettings all;
  Settings settings;
};

inline testing::AssertionResult refuses_job(const Flags& flags,
                                            std::initializer_list<std::string_view> parts) {
  return refuses([&] { const Resolved resolved(flags); }, parts);
}

}  // namespace troupe::test
