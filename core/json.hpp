// The JSON value that troupe passes around. Its objects keep their order.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <utility>

namespace troupe {

// Whether it is written as an integer, and T can hold it.
template <std::integral T = int64_t, class AnyJson>
bool holds_integer(const AnyJson& json) {
  if (json.is_number_unsigned()) return std::in_range<T>(json.template get_ref<const uint64_t&>());
  return json.is_number_integer() && std::in_range<T>(json.template get_ref<const int64_t&>());
}

template <class T, class Enabled = void>
struct JsonConversion : nlohmann::adl_serializer<T, Enabled> {};

// The library casts a number to any integer type, so 4294967297 would be read as an int32_t of 1.
template <std::integral T>
requires(sizeof(T) > 1) struct JsonConversion<T> : nlohmann::adl_serializer<T> {
  template <class AnyJson>
  static void from_json(const AnyJson& json, T& value) {
    if (json.is_number_float() ? !is_in_range(json.template get<double>())
                               : json.is_number() && !holds_integer<T>(json))
      throw AnyJson::out_of_range::create(406, "the number " + json.dump() + " is out of range", &json);
    nlohmann::adl_serializer<T>::from_json(json, value);
  }

 private:
  static bool is_in_range(double number) {
    return number >= static_cast<double>(std::numeric_limits<T>::min()) &&
           number < std::ldexp(1.0, std::numeric_limits<T>::digits);
  }
};

using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, JsonConversion>;

}  // namespace troupe
