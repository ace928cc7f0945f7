// Ties a command's struct to its place in CLI11's parser.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "api/cli/command_line.hpp"
#include "api/cli/job_flags.hpp"
#include "config/number.hpp"

namespace troupe {

// The parser owns both.
template <class Fields>
struct Subcommand {
  CLI::App& options;
  Fields& fields;
};

// Parsing the command's words puts its fields in `chosen`.
template <class Fields>
Subcommand<Fields> add_command(CLI::App& app, const char* name, const char* help, Command& chosen) {
  const auto fields = std::make_shared<Fields>();
  CLI::App& options = *app.add_subcommand(name, help);
  options.callback([fields, &chosen] { chosen = *fields; });
  if constexpr (std::is_base_of_v<JobArguments, Fields>) add_job_options(options, *fields);
  return {options, *fields};
}

// CLI11's own range check lets a NaN through.
inline CLI::Validator number_between(double least, double most) {
  return {[=](const std::string& text) {
            const std::optional<double> value = parse_number(text);
            return value && *value >= least && *value <= most
                       ? ""
                       : fmt::format("'{}' is not a number from {} to {}", text, least, most);
          },
          ""};
}

// The commands that work in this process and its ranks.
void add_local_commands(CLI::App& app, Command& chosen);

// The service, its keys and its clients.
void add_service_commands(CLI::App& app, Command& chosen);

}  // namespace troupe
