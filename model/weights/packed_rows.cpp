#include "model/weights/packed_rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "core/error.hpp"
#include "kernels/code_books.hpp"

namespace troupe {
namespace {

// Each program that computes a book rounds its own way.
bool is_same_book(std::span<const float> stored, std::span<const float> own) {
  return std::ranges::equal(stored, own,
                            [](float a, float b) { return std::abs(a - b) <= 1e-6F * std::abs(b); });
}

// `first` counts from the first held weight, and may lie in the middle of a byte. The row is zero.
void copy_4bit_codes(const std::vector<uint8_t>& codes, int64_t first, int64_t count, uint8_t* row) {
  const int64_t copied = first % 2 == 0 ? count / 2 * 2 : 0;
  std::memcpy(row, codes.data() + first / 2, copied / 2);
  for (int64_t i = copied; i < count; ++i) {
    const int code = codes[(first + i) / 2] >> ((first + i) % 2 == 0 ? 4 : 0) & 15;
    row[i / 2] |= static_cast<uint8_t>(i % 2 == 0 ? code << 4 : code);
  }
}

// Gives each group the scale of its block.
template <class T>
void spread_scales(const std::vector<T>& scales, int64_t block, int64_t first,
                   const kernel::PackedFormat& format, uint8_t* to) {
  const T* scale = scales.data() + first / block;
  int64_t within = first % block;
  for (int64_t left = format.groups(); left > 0; --left, to += sizeof(T)) {
    std::memcpy(to, scale, sizeof(T));
    within += format.group;
    if (within < block) continue;
    within = 0;
    ++scale;
  }
}

}  // namespace

bool has_books_of(const CodedWeights& coded, kernel::Codes codes, bool nested) {
  if (codes == kernel::Codes::int8 || codes == kernel::Codes::mxfp4) return true;
  return is_same_book(coded.book, codes == kernel::Codes::nf4 ? kernel::nf4_book : kernel::fp4_book) &&
         (!nested || is_same_book(coded.scale_book, kernel::dynamic_book));
}

void pack_row(const CodedWeights& coded, int64_t first, const kernel::PackedFormat& format, uint8_t* row) {
  const Range weights{first, first + format.cols};
  TROUPE_ASSERT(weights.within(coded.held) == weights);
  const int64_t own = first - coded.held.begin;
  std::memset(row, 0, format.row_bytes());
  if (format.codes == kernel::Codes::int8) {
    std::memcpy(row, coded.codes.data() + own, format.cols);
  } else {
    TROUPE_ASSERT(first % format.group == 0 && coded.block % format.group == 0);
    copy_4bit_codes(coded.codes, own, format.cols, row);
  }

  uint8_t* scales = row + format.code_bytes();
  if (format.codes == kernel::Codes::mxfp4)
    return spread_scales(coded.scale_codes, coded.block, own, format, scales);
  if (!format.nested) return spread_scales(coded.scales, coded.block, own, format, scales);

  constexpr int64_t span = kernel::PackedFormat::nested_span;
  const auto phase = static_cast<int32_t>(first % span);
  const Range spans = Range{first / span, ceil_div(weights.end, span)}.shifted(-coded.spans().begin);
  std::memcpy(scales, &coded.scale_offset, 4);
  std::memcpy(scales + 4, &phase, 4);
  std::memcpy(scales + 8, coded.span_scales.data() + spans.begin, 4 * spans.size());
  spread_scales(coded.scale_codes, coded.block, own, format, scales + 8 + 4 * format.spans());
}

}  // namespace troupe
