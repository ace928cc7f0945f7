#include "api/cli/job_flags.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "config/compat/foreign_flags.hpp"
#include "config/data_sets.hpp"
#include "config/setting_value.hpp"
#include "config/yaml_settings.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr const char* origin = "the command line";
constexpr const char* job_file_option = "job_file";
constexpr const char* files_group =
    "Other programs' files (the flags of transformers, TRL and accelerate are taken too; see "
    "docs/deepspeed.md)";

CLI::Option* list_in_help(CLI::App& command, const Declaration& setting) {
  const Takes takes = what_it_takes(std::string(setting.name), origin);
  std::string help(setting.help);
  if (!setting.choices.empty()) help += fmt::format(": {}", fmt::join(setting.choices, ", "));
  if (!setting.default_text().empty()) help += " [" + setting.default_text() + "]";
  return command.add_option("--" + std::string(setting.name))
      ->description(help)
      ->group(std::string(setting.group))
      ->type_name(takes == Takes::truth  ? ""
                  : takes == Takes::list ? "VALUE..."
                                         : "VALUE");
}

void list_files_in_help(CLI::App& command) {
  for (const auto& [flag, help] :
       {std::pair{"--deepspeed", "A DeepSpeed JSON file, or its text; it must agree with the other settings"},
        {"--config_file", "An accelerate YAML file; flags and the job file override it"}}) {
    command.add_option(flag)->description(help)->type_name("FILE")->group(files_group);
  }
}

bool is_own_option(const CLI::App& command, const std::string& name) {
  const CLI::Option* option = command.get_option_no_throw("--" + name);
  return option != nullptr && option->get_group() != files_group && find_declaration(name) == nullptr;
}

// `troupe serve` takes only the settings that it lists.
bool is_setting_of(const CLI::App& command, const std::string& name) {
  if (command.get_option_no_throw(job_file_option) != nullptr) return !is_own_option(command, name);
  return command.get_name() == "serve" && command.get_option_no_throw("--" + name) != nullptr &&
         find_declaration(name) != nullptr;
}

bool looks_like_job_file(const std::string& word) {
  return word.ends_with(".yaml") || word.ends_with(".yml") || word.ends_with(".json") ||
         word.ends_with(".py") || word.starts_with("/dev/");
}

bool names_rows(const std::string& name) {
  return name == "dataset_name" || name == "eval_dataset_name" || name == "train_file" ||
         name == "validation_file";
}

// How many of the words between a flag and the next belong to it. A job file may come last among them.
size_t count_values(const std::string& name, std::optional<Takes> takes, std::span<const std::string> words) {
  if (words.empty()) return 0;
  if (!takes) return words.size() - (looks_like_job_file(words.back()) ? 1 : 0);
  if (takes == Takes::truth) return looks_like_job_file(words[0]) ? 0 : 1;
  if (takes != Takes::list || words.size() == 1) return 1;
  // Rows come in .json files too.
  const std::string& last = words.back();
  const bool is_job_file =
      names_rows(name) ? (looks_like_job_file(last) && !last.ends_with(".json")) || holds_settings(last)
                       : looks_like_job_file(last);
  return words.size() - (is_job_file ? 1 : 0);
}

// A later value replaces an earlier one, as scripts expect, unless it may be meant to add to it.
void set_flag(GivenSettings& flags, const std::string& name, std::optional<Takes> takes, std::string text) {
  const auto earlier = flags.find(name);
  if (earlier != flags.end() && names_rows(name)) {
    std::vector<std::string> names = data_names_in(earlier->second.text);
    for (const std::string& added : data_names_in(text)) {
      if (std::ranges::count(names, added) == 0) names.push_back(added);
    }
    text = data_names_text(names);
  } else if (earlier != flags.end() && earlier->second.text != text && takes == Takes::list) {
    throw InputError("--{} is given twice, as '{}' and as '{}'; give all its values after one flag", name,
                     earlier->second.text, text);
  }
  flags[name] = {text, origin};
}

bool is_flag(const std::string& word) { return !flag_name(word).empty() || word == "-h"; }

bool takes_value(const CLI::App& command, const std::string& name) {
  const CLI::Option* option = command.get_option_no_throw("--" + name);
  return option != nullptr && option->get_items_expected_min() > 0;
}

[[noreturn]] void refuse_without_value(const std::string& name) {
  throw InputError("--{} needs a value; --help shows the usage", name);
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
  list_files_in_help(command);
  for (const Declaration& setting : declarations()) list_in_help(command, setting);
}

void add_setting(CLI::App& serve, std::string_view name, std::string_view group, std::string_view help) {
  CLI::Option* option = list_in_help(serve, *find_declaration(name))->group(std::string(group));
  if (!help.empty()) option->description(std::string(help));
}

GivenSettings take_settings(const CLI::App& command, std::vector<std::string>& words) {
  GivenSettings flags;
  std::vector<std::string> left;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string name = flag_name(words[at]);
    if (name.empty() || !is_setting_of(command, name)) {
      // CLI11 would take the next flag for the value.
      const bool lacks_value =
          words[at].find('=') == std::string::npos && at + 1 < words.size() && is_flag(words[at + 1]);
      if (lacks_value && takes_value(command, name)) refuse_without_value(name);
      left.push_back(words[at]);
      continue;
    }
    // An unknown flag is kept, so that it is refused together with the faults of the job's files.
    const std::optional<Takes> takes = known_takes(name);
    if (const size_t equals = words[at].find('='); equals != std::string::npos) {
      set_flag(flags, name, takes, words[at].substr(equals + 1));
      continue;
    }
    const auto first = words.begin() + static_cast<ptrdiff_t>(at) + 1;
    const auto next_flag = std::find_if(first, words.end(), is_flag);
    const size_t count = count_values(name, takes, {first, next_flag});
    if (count == 0 && takes && takes != Takes::truth) refuse_without_value(name);
    set_flag(flags, name, takes,
             count == 0   ? "true"
             : count == 1 ? *first
                          : list_text({first, first + static_cast<ptrdiff_t>(count)}));
    at += count;
  }
  words = std::move(left);
  return flags;
}

}  // namespace troupe
