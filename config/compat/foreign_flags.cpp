#include "config/compat/foreign_flags.hpp"

#include "config/compat/flag_rules.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

std::optional<Takes> find_takes(const std::string& name) {
  if (const FlagRule* rule = find_rule(name)) return rule->takes;
  const Declaration* setting = find_declaration(name);
  if (setting == nullptr) return std::nullopt;
  if (std::holds_alternative<std::vector<std::string> Settings::*>(setting->field)) return Takes::list;
  return setting->is_switch() ? Takes::truth : name.ends_with("_kwargs") ? Takes::anything : Takes::value;
}

// --no_packing is --packing false.
bool is_negation(const std::string& name) {
  return name.starts_with("no_") && !find_takes(name) && find_takes(name.substr(3)) == Takes::truth;
}

bool is_harmless(const Flag& flag, const FlagRule& rule) {
  const std::string word = flag.word();
  if (word.empty() || word == "none" || word == "null" || word == "[]" || word == "{}") return true;
  if (rule.takes == Takes::truth) return flag.is_on() == (rule.harmless == "true");
  const std::optional<double> number = parse_number(word);
  return word == rule.harmless || (number && number == parse_number(rule.harmless));
}

}  // namespace

std::string Flag::word() const { return lower_case(value.text); }

bool Flag::is_on() const { return truth_of(name, value); }

void Flag::set(const std::string& setting, const std::string& text) const {
  const GivenValue given{text, value.origin};
  layer.set(setting, setting == name ? given : written_as(name, given));
}

void Flag::fall_back(const std::string& setting, const std::string& text) const {
  layer.fallbacks.emplace(setting, written_as(name, {text, value.origin}));
}

void Flag::refuse(std::string_view why) const {
  throw InputError("{} is '{:.200}' (from {}), which is not supported: {}", name, value.text, value.origin,
                   why);
}

void apply(const Flag& flag) {
  what_it_takes(flag.name, flag.value.origin);
  const FlagRule* rule = find_rule(flag.name);
  if (rule == nullptr) return flag.layer.set(flag.name, flag.value);
  if (rule->translate != nullptr) return rule->translate(flag);
  if (!rule->same_as.empty())
    return apply({std::string(rule->same_as), written_as(flag.name, flag.value), flag.layer});
  if (!rule->refusal.empty() && !is_harmless(flag, *rule)) flag.refuse(rule->refusal);
  flag.ignore();
}

std::optional<Takes> known_takes(const std::string& name) {
  return is_negation(name) ? Takes::truth : find_takes(name);
}

Takes what_it_takes(const std::string& name, const std::string& origin) {
  const std::optional<Takes> takes = known_takes(name);
  if (!takes) refuse_unknown_setting(name, origin, foreign_names());
  return *takes;
}

SettingsLayer translate_flags(const GivenSettings& flags, const SettingsLayer& higher) {
  SettingsLayer layer{.locate = higher.locate};
  for (const auto& entry : flags) {
    if (is_note(entry.first)) {
      layer.values.insert(entry);
      continue;
    }
    layer.refusals.attempt([&] {
      std::string name = entry.first;
      GivenValue given = entry.second;
      if (is_negation(name)) {
        given = written_as(name, {truth_of(name, given) ? "false" : "true", given.origin});
        name.erase(0, 3);
      }
      if (higher.heard.contains(name)) return;
      layer.heard.insert(name);
      apply({name, given, layer});
    });
  }
  return layer;
}

}  // namespace troupe
