#include "io/weights/mxfp4.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int64_t mxfp4_group = 32;
constexpr int64_t mxfp4_group_bytes = mxfp4_group / 2;
constexpr std::array<float, 16> e2m1_values{0.0F,  0.5F,  1,  1.5F,  2,  3,  4,  6,
                                            -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

// The byte is an f32's exponent field, but for 2^-127, which is subnormal there.
float e8m0_value(uint8_t scale) {
  return scale == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{scale} << 23);
}

// Whether it is not empty, and takes one byte for each element.
bool is_made_of_bytes(const RawTensor& tensor) {
  int64_t elements = 1;
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(elements, extent, &elements)) return false;
  }
  return elements > 0 && elements == tensor.bytes;
}

}  // namespace

std::vector<QuantisedFormat::Tensor> Mxfp4::find(const TensorFiles& files) const {
  constexpr std::string_view ending = "_blocks";
  std::vector<Tensor> tensors;
  for (const std::string& stored : files.names()) {
    if (!stored.ends_with(ending) || stored.find(".experts.") == std::string::npos) continue;
    const std::string name = stored.substr(0, stored.size() - ending.size());
    const RawTensor blocks = files.raw(stored);
    const RawTensor scales = files.raw(name + "_scales");
    const std::vector<int64_t>& shape = scales.shape;
    if (!is_made_of_bytes(blocks) || !is_made_of_bytes(scales) || shape.size() != 3 ||
        blocks.shape != std::vector{shape[0], shape[1], shape[2], mxfp4_group_bytes}) {
      throw InputError(
          "{}: {} is {} [{}] and its scales are {} [{}], but MXFP4 has 16 bytes for each byte of scale; "
          "download or save the model again",
          files.folder().string(), stored, blocks.type, fmt::join(blocks.shape, ", "), scales.type,
          fmt::join(shape, ", "));
    }
    tensors.push_back(
        {{name, DType::bf16, {shape[0], shape[2] * mxfp4_group, shape[1]}}, {stored, scales.name}, "mxfp4"});
  }
  return tensors;
}

void Mxfp4::decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) {
  const int64_t inputs = tensor.info.shape[1];
  const int64_t outputs = tensor.info.shape[2];
  for (int64_t expert = box.rows.begin / inputs; expert * inputs < box.rows.end; ++expert) {
    const Range own = box.rows.shifted(-expert * inputs).within({0, inputs});
    hold(files, tensor, box.cols.shifted(expert * outputs));
    decode_held(inputs / mxfp4_group, own, values);
    values += own.size() * box.cols.size();
  }
}

void Mxfp4::read_codes(const TensorFiles& files, const Tensor& tensor, Range weights,
                       CodedWeights& to) const {
  const Range groups = to.cover(weights, mxfp4_group, tensor.info.whole().size());
  to.book.assign(e2m1_values.begin(), e2m1_values.end());
  to.codes.resize(groups.size() * mxfp4_group_bytes);
  to.scale_codes.resize(groups.size());
  files.read_bytes(tensor.parts[0], groups.begin * mxfp4_group_bytes,
                   std::as_writable_bytes(std::span(to.codes)));
  files.read_bytes(tensor.parts[1], groups.begin, std::as_writable_bytes(std::span(to.scale_codes)));
  for (uint8_t& pair : to.codes) pair = std::rotl(pair, 4);
  to.scales.resize(groups.size());
  std::ranges::transform(to.scale_codes, to.scales.begin(), e8m0_value);
}

void Mxfp4::hold(const TensorFiles& files, const Tensor& tensor, Range outputs) {
  Stretch wanted{tensor.info.name, outputs};
  if (wanted == held_) return;
  held_ = {};
  const Range groups = outputs.scaled(tensor.info.shape[1] / mxfp4_group);
  blocks_.resize(groups.size() * mxfp4_group_bytes);
  scales_.resize(groups.size());
  files.read_bytes(tensor.parts[0], groups.begin * mxfp4_group_bytes,
                   std::as_writable_bytes(std::span(blocks_)));
  files.read_bytes(tensor.parts[1], groups.begin, std::as_writable_bytes(std::span(scales_)));
  held_ = std::move(wanted);
}

// It transposes by tiles of one group and a few outputs, whose bytes stay in the nearest cache.
void Mxfp4::decode_held(int64_t groups, Range inputs, float* values) const {
  constexpr int64_t tile = 64;
  const int64_t width = held_.outputs.size();
  const int64_t stride = groups * mxfp4_group_bytes;
  std::array<float, tile> scales{};
  for (int64_t first = 0; first < width; first += tile) {
    const int64_t count = std::min(tile, width - first);
    for (int64_t group = inputs.begin / mxfp4_group; group * mxfp4_group < inputs.end; ++group) {
      for (int64_t i = 0; i < count; ++i) scales[i] = e8m0_value(scales_[(first + i) * groups + group]);
      const Range own = Range{group, group + 1}.scaled(mxfp4_group).within(inputs);
      for (int64_t input = own.begin; input < own.end; ++input) {
        const uint8_t* bytes = blocks_.data() + first * stride + input / 2;
        const int64_t shift = input % 2 * 4;
        float* row = values + (input - inputs.begin) * width + first;
        for (int64_t i = 0; i < count; ++i)
          row[i] = e2m1_values[(bytes[i * stride] >> shift) & 15] * scales[i];
      }
    }
  }
}

}  // namespace troupe
