#include "actors/service/requests/request_fields.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/store/job_record.hpp"

namespace troupe::service {
namespace {

constexpr size_t most_envelope_bytes = 256;

[[noreturn]] void refuse(std::string_view name, const Json& value, std::string_view wanted) {
  throw InputError("{} is {:.100}; it takes {}", name, json_text(value), wanted);
}

// The system would end a path there.
bool has_zero(const std::string& text) { return text.find('\0') != std::string::npos; }

std::string setting_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_number_float() ? fmt::format("{}", value.get<double>()) : json_text(value);
}

}  // namespace

RequestFields::RequestFields(const Json& request) : request_(request) {
  if (!request.is_object()) refuse("the request", request, "a msgpack map with version and op");
}

void RequestFields::read_tag(Asker& asker) {
  if (request_.contains("tag") && request_["tag"].is_string()) {
    asker.tag = *text("tag", most_envelope_bytes);
  } else if (const std::optional<int64_t> tag = integer("tag", INT64_MIN, INT64_MAX)) {
    asker.tag = *tag;
  }
}

std::string RequestFields::envelope(Asker& asker) {
  read_tag(asker);
  const Json* version = take("version");
  if (version == nullptr) throw InputError("version is missing; every request has \"version\": 1");
  if (*version != 1)
    throw Refusal("unsupported_version", "version is {:.100}, and this service speaks 1",
                  json_text(*version));
  return text("op", most_envelope_bytes).value_or("");
}

const Json* RequestFields::take(const char* name) {
  taken_.emplace_back(name);
  const auto found = request_.find(name);
  return found == request_.end() || found->is_null() ? nullptr : &*found;
}

std::optional<int64_t> RequestFields::integer(const char* name, int64_t low, int64_t high) {
  const Json* value = take(name);
  if (value == nullptr) return std::nullopt;
  if (!holds_integer(*value) || value->get<int64_t>() < low || value->get<int64_t>() > high)
    refuse(name, *value,
           fmt::format("an integer from {}{}", low, high == INT64_MAX ? "" : fmt::format(" to {}", high)));
  return value->get<int64_t>();
}

std::optional<double> RequestFields::number(const char* name, double low, double high) {
  const Json* value = take(name);
  if (value == nullptr) return std::nullopt;
  const bool fits = value->is_number() && value->get<double>() >= low && value->get<double>() <= high;
  if (!fits) refuse(name, *value, fmt::format("a number from {} to {}", low, high));
  return value->get<double>();
}

std::optional<std::string> RequestFields::text(const char* name, size_t most_bytes) {
  const Json* value = take(name);
  if (value == nullptr) return std::nullopt;
  std::string text = value->is_string() ? value->get<std::string>() : "";
  if (text.empty() || text.size() > most_bytes || has_zero(text))
    refuse(name, *value, fmt::format("a text of 1 to {} bytes", most_bytes));
  return text;
}

std::set<std::string> RequestFields::words(const char* name, std::span<const std::string_view> choices) {
  const Json* value = take(name);
  if (value == nullptr) return {};
  const auto is_choice = [&](const Json& item) {
    return item.is_string() && std::ranges::count(choices, item.get<std::string>()) > 0;
  };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_choice))
    refuse(name, *value, fmt::format("a list from among {}", fmt::join(choices, ", ")));
  return value->get<std::set<std::string>>();
}

std::vector<int64_t> RequestFields::job_ids(const char* name) {
  const Json* value = take(name);
  if (value == nullptr) throw InputError("{} is missing; it takes a list of job ids", name);
  const auto is_id = [](const Json& item) { return holds_integer(item) && item.get<int64_t>() >= 0; };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_id))
    refuse(name, *value, "a list of job ids");
  return value->get<std::vector<int64_t>>();
}

bool RequestFields::truth(const char* name) {
  const Json* value = take(name);
  if (value != nullptr && !value->is_boolean()) refuse(name, *value, "true or false");
  return value != nullptr && value->get<bool>();
}

GivenSettings RequestFields::settings(const char* name) {
  const Json* map = take(name);
  if (map == nullptr) throw InputError("{} is missing; it takes a map of settings", name);
  if (!map->is_object()) refuse(name, *map, "a map of settings");
  GivenSettings given;
  for (const auto& [setting, value] : map->get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    if (has_zero(setting) || has_zero(setting_text(value))) refuse(setting, value, "no zero bytes");
    given[setting] = {setting_text(value), "the request"};
  }
  return given;
}

std::vector<GridAxis> RequestFields::grid(const char* name) {
  const Json* map = take(name);
  if (map == nullptr) return {};
  if (!map->is_object() || map->empty()) refuse(name, *map, "a map from settings to lists of their values");
  std::vector<GridAxis> axes;
  for (const auto& [setting, values] : map->get_ref<const Json::object_t&>()) {
    const std::string what = fmt::format("{:.100} in {}", setting, name);
    if (!values.is_array() || values.empty()) refuse(what, values, "a list of one or more values");
    GridAxis& axis = axes.emplace_back(GridAxis{setting});
    for (const Json& value : values) {
      const std::string text = setting_text(value);
      if (value.is_null() || has_zero(setting) || has_zero(text))
        refuse(what, values, "no nil and no zero bytes");
      if (std::ranges::count(axis.values, text) > 0) refuse(what, values, "each value once");
      axis.values.push_back(text);
    }
  }
  return axes;
}

void RequestFields::refuse_the_rest(std::string_view op) const {
  for (const auto& [name, value] : request_.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(taken_, name) == 0)
      throw InputError("{} has no field '{:.100}'; it has {}", op, name, fmt::join(taken_, ", "));
  }
}

}  // namespace troupe::service
