// docs/settings.md is made from the declarations.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "config/declarations.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

constexpr const char* opening = R"(# Settings

The same names serve flags, job files, the service's protocol and the library. [Training](training.md) has their syntax, and
[From DeepSpeed and TRL](deepspeed.md) the other names that are taken. This page is generated from
[config/declarations.cpp](../config/declarations.cpp), and a test keeps it so.
)";

std::string reference() {
  std::string page = opening;
  std::string_view group;
  for (const Declaration& setting : declarations()) {
    if (std::exchange(group, setting.group) != setting.group)
      page += fmt::format("\n## {}\n\n| Setting | Default | Meaning |\n|---|---|---|\n", group);
    const std::string choices =
        setting.choices.empty() ? "" : fmt::format(": `{}`", fmt::join(setting.choices, "`, `"));
    page +=
        fmt::format("| `{}` | {} | {}{} |\n", setting.name, setting.default_text(), setting.help, choices);
  }
  return page;
}

TEST(SettingsReference, FollowsTheDeclarations) {
  const std::filesystem::path fresh = std::filesystem::absolute("settings.md");
  if (read_file(fixture("../../docs/settings.md")) == reference()) return;
  write_file(fresh, reference());
  FAIL() << "docs/settings.md is out of date; replace it with " << fresh.string();
}

}  // namespace
}  // namespace troupe::test
