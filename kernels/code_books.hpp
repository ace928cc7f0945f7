// What the codes of packed weights stand for, and the plain way to read a packed row. The host and the device
// share this one definition, and every faster decoder gives its bits.
#pragma once

#include <array>
#include <cstring>

#include "kernels/host_device.hpp"
#include "kernels/packed.hpp"

namespace troupe::kernel {

using CodeBook = std::array<float, 16>;
using DynamicBook = std::array<float, 256>;

// Quantiles of a normal distribution, ascending.
inline constexpr CodeBook nf4_book{-1,
                                   -0.696192801F,
                                   -0.525073051F,
                                   -0.394917488F,
                                   -0.284441382F,
                                   -0.18477343F,
                                   -0.0910500363F,
                                   0,
                                   0.0795802996F,
                                   0.160930201F,
                                   0.246112302F,
                                   0.337915242F,
                                   0.440709829F,
                                   0.562617004F,
                                   0.722956836F,
                                   1};

// bitsandbytes' FP4, which is in no order. Both of its zeros are positive.
inline constexpr CodeBook fp4_book{0, 1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
                                   0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};

inline constexpr CodeBook e2m1_book{0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

// bitsandbytes' signed dynamic book, ascending, with 0 at code 127 and 1 at code 255. The last decade below 1
// is cut into 64 equal steps, each earlier one into half as many, and a code stands for the middle of a step.
// The roundings are those of torch.linspace, which measures an edge from the nearer end.
inline constexpr DynamicBook dynamic_book = [] {
  DynamicBook book{};
  int steps = 1;
  for (const float decade : {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1.0F}) {
    const double step = (1 - 0.1F) / static_cast<float>(steps);
    const auto edge = [&](int index) {
      return static_cast<float>(index < (steps + 1) / 2 ? 0.1F + step * index : 1 - step * (steps - index));
    };
    for (int index = 0; index < steps; ++index) {
      book[127 + steps + index] = decade * ((edge(index) + edge(index + 1)) / 2);
      book[127 - steps - index] = -book[127 + steps + index];
    }
    steps *= 2;
  }
  book[255] = 1;
  return book;
}();

// An int8 weight is (code · scale) · int8_step, in bitsandbytes' order.
inline constexpr float int8_step = 1.0F / 127;

// A device cannot reach the books above, so these two index copies of their own. `codes` has 4 bits.
TROUPE_HOST_DEVICE inline float code_value(Codes codes, int code) {
  static constexpr std::array<CodeBook, 3> books{nf4_book, fp4_book, e2m1_book};
  return books[static_cast<int>(codes) - static_cast<int>(Codes::nf4)][code];
}

TROUPE_HOST_DEVICE inline float dynamic_value(uint8_t code) {
  static constexpr DynamicBook book = dynamic_book;
  return book[code];
}

// The `index`th of the f32s or i32s at `bytes`, which is a multiple of 4.
template <class T>
TROUPE_HOST_DEVICE T word_at(const uint8_t* bytes, int64_t index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const T*>(bytes)[index];
#else
  T word;
  std::memcpy(&word, bytes + 4 * index, 4);
  return word;
#endif
}

// No compiler may fuse the product with the sum.
TROUPE_HOST_DEVICE inline float nested_scale(uint8_t code, float span_scale, float offset) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(dynamic_value(code), span_scale) + offset;
#else
  const volatile float product = dynamic_value(code) * span_scale;
  return product + offset;
#endif
}

// 2^(exponent - 127). The least is a denormal number.
TROUPE_HOST_DEVICE inline float mxfp4_scale(uint8_t exponent) {
  const uint32_t bits = exponent == 0 ? 1U << 22 : uint32_t{exponent} << 23;
  float scale = 0;
  std::memcpy(&scale, &bits, 4);
  return scale;
}

// `row` is the first byte of a packed row, and `group` counts its groups.
TROUPE_HOST_DEVICE inline float scale_of(const PackedFormat& format, const uint8_t* row, int64_t group) {
  const uint8_t* scales = row + format.code_bytes();
  if (format.codes == Codes::mxfp4) return mxfp4_scale(scales[group]);
  if (!format.nested) return word_at<float>(scales, group);
  const int64_t span = (word_at<int32_t>(scales, 1) + group * format.group) / PackedFormat::nested_span;
  return nested_scale(scales[8 + 4 * format.spans() + group], word_at<float>(scales, 2 + span),
                      word_at<float>(scales, 0));
}

TROUPE_HOST_DEVICE inline float weight_at(const PackedFormat& format, const uint8_t* row, int64_t col) {
  const float scale = scale_of(format, row, static_cast<int32_t>(col) / format.group);
  if (format.codes == Codes::int8)
    return static_cast<float>(static_cast<int8_t>(row[col])) * scale * int8_step;
  return code_value(format.codes, row[col / 2] >> (col % 2 == 0 ? 4 : 0) & 15) * scale;
}

}  // namespace troupe::kernel
