// Element types, and conversion between the floating-point ones on the host.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace troupe {

enum class DType : uint8_t { f32, bf16, f16, f64, i32, u8 };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16: return 2;
    case DType::u8: return 1;
  }
  return 0;
}

// PyTorch's names: "float32", "bfloat16" and so on.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

// Both narrowings round to the nearest even value.
uint16_t to_bf16(float value);
uint16_t to_f16(float value);
float from_bf16(uint16_t bits);
float from_f16(uint16_t bits);

// Converts `count` elements among f32, bf16 and f16, or copies them if the types are equal.
void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace troupe
