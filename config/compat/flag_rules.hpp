// The table behind foreign_flags.hpp.
#pragma once

#include "config/compat/foreign_flags.hpp"

namespace troupe {

// One flag on its way into a layer.
struct Flag {
  const std::string& name;
  const GivenValue& value;
  SettingsLayer& layer;

  std::string word() const;  // In lower case.
  bool is_on() const;

  void ignore() const { layer.ignore(name, value.origin); }
  void set(const std::string& setting, const std::string& text) const;
  void fall_back(const std::string& setting, const std::string& text) const;
  [[noreturn]] void refuse(std::string_view why) const;
};

struct FlagRule {
  std::string_view names;  // Separated by spaces. A * stands for any ending.
  Takes takes;

  // At most one of `same_as`, `translate` and `refusal` is set. With none, the flag has no effect.
  std::string_view same_as;
  void (*translate)(const Flag&) = nullptr;
  std::string_view refusal;

  std::string_view harmless;  // The value that is not refused, besides none.
};

inline FlagRule no_effect(Takes takes, std::string_view names) { return {names, takes}; }

inline FlagRule renamed(Takes takes, std::string_view names, std::string_view setting) {
  return {.names = names, .takes = takes, .same_as = setting};
}

inline FlagRule translated(Takes takes, std::string_view names, void (*translate)(const Flag&)) {
  return {.names = names, .takes = takes, .translate = translate};
}

inline FlagRule only(Takes takes, std::string_view names, std::string_view harmless,
                     std::string_view refusal) {
  return {.names = names, .takes = takes, .refusal = refusal, .harmless = harmless};
}

// The part of the table that is for DPO, KTO, reward modelling and GRPO.
std::vector<FlagRule> objective_flags();

// Null if the flag has no rule. Some of troupe's own settings have one, for values that only other tools use.
const FlagRule* find_rule(std::string_view name);

// The foreign flags' names, as suggestions for a mistyped name.
std::vector<std::string_view> foreign_names();

// Follows the flag's rule, or sets it as it is. Throws InputError.
void apply(const Flag& flag);

}  // namespace troupe
