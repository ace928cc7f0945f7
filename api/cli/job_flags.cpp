#include "api/cli/job_flags.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "config/declarations.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr const char* origin = "the command line";
constexpr const char* job_file_option = "job_file";

void list_in_help(CLI::App& command, const Declaration& setting) {
  std::string help(setting.help);
  if (!setting.choices.empty()) help += fmt::format(": {}", fmt::join(setting.choices, ", "));
  if (!setting.default_text().empty()) help += " [" + setting.default_text() + "]";
  command.add_option("--" + std::string(setting.name))
      ->description(help)
      ->group(std::string(setting.group))
      ->type_name(setting.is_switch() ? "" : "VALUE");
}

bool is_own_option(const CLI::App& command, const std::string& name) {
  return command.get_option_no_throw("--" + name) != nullptr &&
         std::ranges::count(declarations(), name, &Declaration::name) == 0;
}

}  // namespace

std::string flag_name(const std::string& word) {
  if (!word.starts_with("--")) return "";
  std::string name = word.substr(2, word.find('=') - 2);
  std::replace(name.begin(), name.end(), '-', '_');
  const bool is_word = std::all_of(name.begin(), name.end(), [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  });
  return is_word && !name.starts_with('_') ? name : "";
}

void add_job_options(CLI::App& command, JobArguments& arguments) {
  command
      .add_option(job_file_option, arguments.job_file, "A YAML file of the settings below; flags override it")
      ->type_name("");
  command.add_flag("--json", arguments.json, "Print the result as JSON");
  for (const Declaration& setting : declarations()) list_in_help(command, setting);
}

GivenSettings take_settings(const CLI::App& command, std::vector<std::string>& words) {
  if (command.get_option_no_throw(job_file_option) == nullptr) return {};
  GivenSettings flags;
  std::vector<std::string> left;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string name = flag_name(words[at]);
    if (name.empty() || is_own_option(command, name)) {
      left.push_back(words[at]);
      continue;
    }
    const bool is_switch = declaration_of(name, origin).is_switch();
    if (const size_t equals = words[at].find('='); equals != std::string::npos) {
      flags[name] = {words[at].substr(equals + 1), origin};
    } else if (at + 1 < words.size() && flag_name(words[at + 1]).empty()) {
      flags[name] = {words[++at], origin};
    } else if (is_switch) {
      flags[name] = {"true", origin};
    } else {
      throw InputError("--{} needs a value; --help shows the usage", name);
    }
  }
  words = std::move(left);
  return flags;
}

}  // namespace troupe
