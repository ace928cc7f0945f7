#include "api/cli/command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <string>

#include "api/cli/job_flags.hpp"
#include "api/cli/subcommand.hpp"
#include "config/declarations.hpp"
#include "config/objectives.hpp"
#include "config/refusals.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// With no word to offer, the shell completes file names.
constexpr const char* script =
    R"sh(if [ -n "${{ZSH_VERSION:-}}" ]; then autoload -U +X bashcompinit && bashcompinit; fi
_troupe() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} choices=
  if [ "$COMP_CWORD" = 1 ]; then
    choices='{}--help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case ${{COMP_WORDS[COMP_CWORD - 1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _troupe troupe
)sh";

std::string case_line(std::string_view pattern, std::string_view choices) {
  return fmt::format("      {}) choices='{}' ;;\n", pattern, choices);
}

// For bash, and for zsh through its bashcompinit.
std::string completion_script(const CLI::App& app) {
  std::string commands;
  std::string flags;
  for (const CLI::App* command :
       app.get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); })) {
    std::string names;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) names += fmt::format("--{} ", name);
    }
    commands += command->get_name() + " ";
    flags += case_line(command->get_name(), names);
  }
  std::string values;
  for (const Declaration& setting : declarations()) {
    if (!setting.choices.empty())
      values +=
          case_line(fmt::format("--{}", setting.name), fmt::format("{}", fmt::join(setting.choices, " ")));
  }
  return fmt::format(fmt::runtime(script), commands, flags, values);
}

constexpr const char* examples = R"(Examples:
  troupe demo
  troupe data job.yaml                      # the rows, as the model sees them
  troupe plan job.yaml --num_processes 8    # its memory, and layouts that fit
  troupe train job.yaml --learning_rate 2e-5
  troupe dpo job.yaml --beta 0.05
  troupe train --help                       # every setting)";

// --max-length=512 is --max_length=512.
void respell_flags(std::vector<std::string>& arguments) {
  for (std::string& argument : arguments) {
    const std::string name = flag_name(argument);
    if (!name.empty()) argument.replace(2, name.size(), name);
  }
}

// CLI11 would only list what it could not place.
const CLI::App& command_named(const CLI::App& app, const std::string& name) {
  std::vector<std::string> shown;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    if (command->get_name() == name) return *command;
    if (!command->get_group().empty()) shown.push_back(command->get_name());
  }
  throw InputError("'{}' is not a command; use {} or {}", name,
                   fmt::join(shown.begin(), shown.end() - 1, ", "), shown.back());
}

void refuse_unknown_flags(const CLI::App& command, const std::vector<std::string>& arguments) {
  std::vector<std::string_view> known;
  for (const CLI::Option* option : command.get_options())
    known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
  Refusals refusals;
  for (const std::string& argument : arguments) {
    const std::string name = flag_name(argument);
    if (name.empty() || std::find(known.begin(), known.end(), name) != known.end()) continue;
    refusals.add(fmt::format("--{0} is not a setting of troupe {1}{2}; `troupe {1} --help` lists all", name,
                             command.get_name(), suggestion_for(name, known, "--")));
  }
  refusals.throw_if_any();
}

}  // namespace

Command parse_command_line(std::vector<std::string> arguments) {
  CLI::App app("troupe trains transformers. Every parallel layout gives the one-device result.", "troupe");
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(36);

  Command chosen;
  add_local_commands(app, chosen);
  add_service_commands(app, chosen);
  app.add_subcommand("completion", "Print the completion script for bash or zsh")
      ->group("Other commands")
      ->footer("Example:\n  eval \"$(troupe completion)\"")
      ->callback([&] { chosen = PrintCommand{completion_script(app)}; });
  // Last, since a command would inherit it.
  app.footer(examples);
  if (arguments.empty()) return PrintCommand{app.help()};

  GivenSettings flags;
  if (!arguments[0].starts_with('-')) {
    const CLI::App& command = command_named(app, arguments[0]);
    flags = take_settings(command, arguments);
    if (std::ranges::count(objective_names, command.get_name()) > 0)
      flags.insert(objective_of_command(command.get_name()));
    respell_flags(arguments);
    refuse_unknown_flags(command, arguments);
  }
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{std::string(version.what()) + "\n"};
  } catch (const CLI::Error& error) {
    throw InputError("{}; --help shows the usage", error.what());
  }
  std::visit(
      [&]<class Chosen>(Chosen& command) {
        if constexpr (requires { command.flags; }) command.flags = std::move(flags);
      },
      chosen);
  return chosen;
}

}  // namespace troupe
