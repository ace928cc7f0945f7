// The one table of settings. Flags, help, job-file keys and checks all follow from it.
#pragma once

#include <limits>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "config/settings.hpp"

namespace troupe {

struct Declaration {
  using Field =
      std::variant<bool Settings::*, int64_t Settings::*, double Settings::*, std::string Settings::*,
                   std::optional<int64_t> Settings::*, std::optional<double> Settings::*,
                   std::optional<bool> Settings::*, std::vector<std::string> Settings::*>;

  // For numbers. Both ends are allowed unless marked open.
  struct Bounds {
    double low = 0;
    double high = std::numeric_limits<int32_t>::max();
    bool low_open = false;
    bool high_open = false;
  };

  std::string_view group;
  std::string_view name;
  Field field;
  std::string_view help;
  Bounds bounds;
  std::vector<std::string_view> choices;  // For a text setting. Empty allows any value.

  bool is_switch() const {
    return std::holds_alternative<bool Settings::*>(field) ||
           std::holds_alternative<std::optional<bool> Settings::*>(field);
  }

  // The setting's value as text. Empty stands for a default that the help explains.
  std::string text_in(const Settings& settings) const;
  std::string default_text() const { return text_in({}); }
};

std::span<const Declaration> declarations();

// Null for an unknown name.
const Declaration* find_declaration(std::string_view name);

// Suggests a setting or one of `other_names`, if any is near.
[[noreturn]] void refuse_unknown_setting(std::string_view name, std::string_view origin,
                                         std::span<const std::string_view> other_names);

}  // namespace troupe
