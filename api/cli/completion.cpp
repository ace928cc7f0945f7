#include "api/cli/completion.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "config/declarations.hpp"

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

}  // namespace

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

}  // namespace troupe
