// Reads a job's settings from the command line, by the rules of transformers' parser rather than CLI11's.
#pragma once

#include "api/cli/job_arguments.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace troupe {

// The name in --name or --name=value, with _ for -. Text that merely starts with dashes has none.
std::string flag_name(const std::string& word);

// Gives a command a job file and --json, and lists the settings in its help.
void add_job_options(CLI::App& command, JobArguments& arguments);

// Gives `troupe serve` one of a job's settings. `help` replaces the setting's own.
void add_setting(CLI::App& serve, std::string_view name, std::string_view group, std::string_view help = {});

// Takes the settings out of `words`, which start with the command's name, and leaves its own options and the
// job file. A command without job options has only those of add_setting. Throws InputError.
GivenSettings take_settings(const CLI::App& command, std::vector<std::string>& words);

}  // namespace troupe
