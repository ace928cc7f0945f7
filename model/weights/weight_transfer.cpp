#include "model/weights/weight_transfer.hpp"

#include <bit>
#include <cmath>
#include <span>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {
namespace {

constexpr int64_t staging_elements = 1 << 20;

// Without their signs, floats are ordered as their bits are, with infinity and then NaN at the top.
float largest_magnitude(View values) {
  int32_t largest = 0;
  for (const float value : std::span(values.as<float>(), values.size()))
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

// Rounding keeps order, so the largest value is the one that could overflow the file's type.
void check_range(const TensorInfo& tensor, View values) {
  const float largest = largest_magnitude(values);
  if (std::isfinite(tensor.dtype == DType::f16 ? from_f16(to_f16(largest)) : from_bf16(to_bf16(largest))))
    return;
  throw Divergence("{} is too large for {}; lower learning_rate, or use save_dtype float32", tensor.name,
                   name_of(tensor.dtype));
}

}  // namespace

WeightTransfer::WeightTransfer(const Parameters& parameters, Device& device, Stream& stream)
    : parameters_(parameters),
      stream_(stream),
      staging_(device.allocate(Memory::host, DType::f32, staging_elements, "moving weights")) {}

std::vector<Fragment> WeightTransfer::fragments(const UnitSlice& slice) const {
  return parameters_.fragments(slice.unit, slice.elements, staging_elements);
}

void WeightTransfer::load(const UnitSlice& slice, const Visitor& fill) {
  for (const Fragment& fragment : fragments(slice)) {
    const UnitSlice part = slice.part(fragment.elements);
    const View staged = View::vector(
        staging_.view().data, part.scales.present() ? DType::f32 : slice.memory.dtype, fragment.box.size());
    fill(fragment, staged);
    upload_state(stream_, staged, part.memory, part.scales);
  }
}

void WeightTransfer::load(StartingWeights& weights, const UnitSlice& slice) {
  if (parameters_.units[slice.unit].kind.storage == DType::u8) {
    for (const Parameter& parameter : parameters_.all) {
      if (parameter.unit == slice.unit) load_packed(weights, parameter, slice);
    }
    return;
  }
  load(slice, [&](const Fragment& fragment, View values) {
    weights.read(fragment.tensor->name, fragment.box, values);
  });
}

// A shard may begin or end within a row, whose other bytes are dropped.
void WeightTransfer::load_packed(StartingWeights& weights, const Parameter& parameter,
                                 const UnitSlice& slice) {
  const int64_t row_bytes = parameter.cols;
  const View staged = View::vector(staging_.view().data, DType::u8, staging_.view().bytes());
  TROUPE_ASSERT(row_bytes <= staged.size());
  int64_t start = parameter.offset;
  for (const Piece& piece : parameter.pieces) {
    const int64_t piece_bytes = piece.box.size() / parameter.packing.cols * row_bytes;
    const Range wanted = slice.elements.shifted(-start).within({0, piece_bytes});
    const int64_t inputs = piece.tensor.shape.end()[parameter.is_transposed() ? -2 : -1];
    const int64_t most_rows = std::clamp<int64_t>(staging_elements / inputs, 1, staged.size() / row_bytes);
    for (int64_t next = wanted.begin; next < wanted.end;) {
      const Range rows{next / row_bytes,
                       std::min(next / row_bytes + most_rows, ceil_div(wanted.end, row_bytes))};
      const Range bytes = rows.scaled(row_bytes).within(wanted);
      weights.read_packed(parameter, piece, rows, staged.as<uint8_t>());
      stream_.copy(staged.elements(bytes.shifted(-rows.begin * row_bytes)),
                   slice.part(bytes.shifted(start)).memory);
      stream_.synchronize();
      next = bytes.end;
    }
    start += piece_bytes;
  }
}

void WeightTransfer::store(const UnitSlice& slice, const Visitor& take) {
  for (const Fragment& fragment : fragments(slice)) {
    const View staged = staging_.view().elements({0, fragment.box.size()});
    const UnitSlice part = slice.part(fragment.elements);
    download_state(stream_, part.memory, part.scales, staged);
    if (!std::isfinite(largest_magnitude(staged)))
      throw Divergence(
          "an update has made {} or its optimizer state overflow, so it was not saved; lower learning_rate",
          fragment.tensor->name);
    take(fragment, staged);
  }
}

uint64_t WeightTransfer::store(const TensorFiles& files, const UnitSlice& slice) {
  uint64_t checksum = 0;
  std::vector<uint16_t> narrowed;
  store(slice, [&](const Fragment& fragment, View values) {
    const TensorInfo& tensor = files.info(fragment.tensor->name);
    if (tensor.dtype != DType::f32) {
      check_range(tensor, values);
      narrowed.resize(values.size());
      convert(values.data, DType::f32, narrowed.data(), tensor.dtype, values.size());
      values = View::vector(narrowed.data(), tensor.dtype, values.size());
    }
    files.write(tensor.name, fragment.box, values);
    checksum = checksum_of(values, checksum);
  });
  return checksum;
}

uint64_t WeightTransfer::checksum_in(const TensorFiles& files, const UnitSlice& slice) {
  uint64_t checksum = 0;
  for (const Fragment& fragment : fragments(slice)) {
    const View values =
        View::vector(staging_.view().data, files.info(fragment.tensor->name).dtype, fragment.box.size());
    files.read(fragment.tensor->name, fragment.box, values);
    checksum = checksum_of(values, checksum);
  }
  return checksum;
}

}  // namespace troupe
