// Collects settings from sources of equal precedence, which must agree, and lets them override lower ones.
#pragma once

#include <set>

#include "config/config_locator.hpp"
#include "config/refusals.hpp"
#include "config/settings_notes.hpp"

namespace troupe {

// "ds_config.json:3" becomes "ds_config.json:3, as gradient_clipping".
GivenValue written_as(std::string_view name, GivenValue value);

// The source that an origin names, such as a file, without the line or the setting's name.
std::string source_in(const std::string& origin);

struct SettingsLayer {
  GivenSettings values;         // Includes the notes of settings_notes.hpp.
  GivenSettings fallbacks;      // Another program's defaults, which any value overrides.
  std::set<std::string> heard;  // The names as they were written, whatever became of them.
  ConfigLocator locate = as_named;
  Refusals refusals;  // expand_settings throws them once every source is read.

  const GivenValue* find(const std::string& name) const;
  bool is_on(const std::string& name) const;  // Whether the switch is given as true.

  // Throws InputError if the setting has another value already.
  void set(const std::string& name, const GivenValue& value);

  // Like set(), for a DeepSpeed file's value, which no flag may then change.
  void pin(const std::string& name, const GivenValue& value);

  // Removes the entry of a name that is no setting, such as a file's.
  std::optional<GivenValue> take(const std::string& name);

  void ignore(const std::string& name, const std::string& origin);
  void say(NoteKind kind, const std::string& sentence);

  void lay_over(SettingsLayer lower);
};

// The device that troupe offloads to when `named` is asked for. If they differ, the layer gets a warning.
GivenValue offload_device_for(std::string_view setting, GivenValue named, SettingsLayer& layer);

}  // namespace troupe
