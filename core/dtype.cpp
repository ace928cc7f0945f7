#include "core/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr std::array<std::string_view, 6> dtype_names = {"float32", "bfloat16", "float16",
                                                         "float64", "int32",    "uint8"};

template <class From, class To, class Function>
void transform(const void* from, void* to, int64_t count, Function function) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = function(source[i]);
}

template <class From, class Widen>
void convert_from(const void* from, Widen widen, void* to, DType to_type, int64_t count) {
  if (to_type == DType::f32) {
    transform<From, float>(from, to, count, widen);
  } else if (to_type == DType::bf16) {
    transform<From, uint16_t>(from, to, count, [&](From x) { return to_bf16(widen(x)); });
  } else {
    TROUPE_ASSERT(to_type == DType::f16);
    transform<From, uint16_t>(from, to, count, [&](From x) { return to_f16(widen(x)); });
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return dtype_names.at(static_cast<size_t>(dtype)); }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < dtype_names.size(); ++i) {
    if (dtype_names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float size = std::fabs(value);
  if (std::isnan(value)) return 0x7e00;
  if (size >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00);
  // A subnormal counts units of 2^-24.
  if (size < 0x1p-14F)
    return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::nearbyint(size * 0x1p24F)));
  const uint32_t rebiased = std::bit_cast<uint32_t>(size) - ((127U - 15U) << 23);
  return static_cast<uint16_t>(sign | ((rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13));
}

float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t exponent = (bits >> 10) & 0x1fU;
  const uint32_t fraction = bits & 0x3ffU;
  if (exponent == 0)
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(fraction) * 0x1p-24F));
  return std::bit_cast<float>(sign | ((exponent == 31 ? 255 : exponent + 127 - 15) << 23) | (fraction << 13));
}

void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
  } else if (from_type == DType::f32) {
    convert_from<float>(
        from, [](float x) { return x; }, to, to_type, count);
  } else if (from_type == DType::bf16) {
    convert_from<uint16_t>(
        from, [](uint16_t x) { return from_bf16(x); }, to, to_type, count);
  } else {
    TROUPE_ASSERT(from_type == DType::f16);
    convert_from<uint16_t>(
        from, [](uint16_t x) { return from_f16(x); }, to, to_type, count);
  }
}

}  // namespace troupe
