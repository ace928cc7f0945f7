#include "model/weights/quantiser.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "kernels/code_books.hpp"

namespace troupe {
namespace {

constexpr int64_t weights_in_window = 1 << 20;
constexpr int64_t weights_in_task = 1 << 15;
// Loops of this fixed length are vectorised.
constexpr int64_t weights_in_block = kernel::PackedFormat::block;

// Finds a value's nearest code. Halfway between two, it takes the lower.
template <size_t size>
struct NearestCodes {
  explicit NearestCodes(const std::array<float, size>& book) {
    std::iota(ascending.begin(), ascending.end(), 0);
    std::ranges::stable_sort(ascending, {}, [&](uint8_t code) { return book[code]; });
    for (size_t i = 0; i + 1 < size; ++i) bounds[i] = (book[ascending[i]] + book[ascending[i + 1]]) / 2;
  }

  uint8_t of(float value) const {
    return ascending[std::ranges::lower_bound(bounds, value) - bounds.begin()];
  }

  std::array<uint8_t, size> ascending{};
  std::array<float, size - 1> bounds{};
};

// Without their signs, floats are ordered as their bits are. So a NaN becomes the scale, and is not lost.
float absmax_of(const float* values, int64_t count) {
  int32_t largest = 0;
  const auto take = [&](float value) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  };
  for (; count >= weights_in_block; count -= weights_in_block, values += weights_in_block) {
    for (int64_t i = 0; i < weights_in_block; ++i) take(values[i]);
  }
  for (int64_t i = 0; i < count; ++i) take(values[i]);
  return std::bit_cast<float>(largest);
}

float reciprocal_of(float scale) { return 1 / std::max(scale, 1e-38F); }

void code_in_4_bits(const float* values, float scale, const NearestCodes<16>& nearest, uint8_t* codes) {
  const float factor = reciprocal_of(scale);
  std::array<int32_t, weights_in_block> places{};
  for (int64_t i = 0; i < weights_in_block; ++i) {
    const float value = values[i] * factor;
    int32_t place = 0;
#pragma GCC unroll 15
    for (size_t bound = 0; bound < 15; ++bound) place += value > nearest.bounds[bound] ? 1 : 0;
    places[i] = place;
  }
  for (int64_t i = 0; i < weights_in_block / 2; ++i)
    codes[i] =
        static_cast<uint8_t>(nearest.ascending[places[2 * i]] << 4 | nearest.ascending[places[2 * i + 1]]);
}

// Adding 1.5 · 2^23 rounds to the nearest even whole number, and leaves it in the low bits.
void code_in_8_bits(const float* __restrict values, int64_t count, float scale, uint8_t* __restrict codes) {
  const float factor = 1 / std::max(scale, 1e-36F) * 127;
  const auto code = [=](float value) {
    return static_cast<uint8_t>(std::bit_cast<uint32_t>(value * factor + 0x1.8p23F));
  };
  for (; count >= weights_in_block; count -= weights_in_block) {
    for (int64_t i = 0; i < weights_in_block; ++i) codes[i] = code(values[i]);
    values += weights_in_block;
    codes += weights_in_block;
  }
  for (int64_t i = 0; i < count; ++i) codes[i] = code(values[i]);
}

// Cuts the range into runs of `step`, and shares them among the threads.
void share_runs(ThreadPool& pool, Range all, int64_t step, const std::function<void(Range)>& work) {
  pool.for_each(ceil_div(all.size(), step), [&](int64_t index) {
    work(Range{index, index + 1}.scaled(step).shifted(all.begin).within(all));
  });
}

const kernel::CodeBook& book_of(QuantisationScheme scheme) {
  return scheme.codes == kernel::Codes::fp4 ? kernel::fp4_book : kernel::nf4_book;
}

}  // namespace

Quantiser::Quantiser(QuantisationScheme scheme, int threads) : scheme_(scheme), pool_(threads) {
  TROUPE_ASSERT(scheme.is_of_bitsandbytes());
  if (scheme.has_4bit_book()) coded_.book.assign(book_of(scheme).begin(), book_of(scheme).end());
  if (scheme.nested) coded_.scale_book.assign(kernel::dynamic_book.begin(), kernel::dynamic_book.end());
}

const CodedWeights& Quantiser::quantise(const PlainMatrix& matrix, Range weights) {
  if (matrix.name == coded_name_ && weights.within(coded_.held) == weights) return coded_;
  coded_name_.clear();
  const bool in_4_bits = scheme_.has_4bit_book();
  const Range all = coded_.cover(weights, in_4_bits ? weights_in_block : matrix.inputs, matrix.size());
  const int64_t block_bytes = in_4_bits ? weights_in_block / 2 : matrix.inputs;
  coded_.codes.resize(all.size() * block_bytes);
  coded_.scales.resize(all.size());
  const NearestCodes nearest(book_of(scheme_));
  visit_blocks(matrix, all, [&](Range blocks, const float* values) {
    for (int64_t index = blocks.begin - all.begin; index < blocks.end - all.begin; ++index) {
      const float scale = coded_.scales[index] = absmax_of(values, coded_.block);
      uint8_t* codes = coded_.codes.data() + index * block_bytes;
      in_4_bits ? code_in_4_bits(values, scale, nearest, codes)
                : code_in_8_bits(values, coded_.block, scale, codes);
      values += coded_.block;
    }
  });
  if (scheme_.nested) {
    if (matrix.name != nested_name_) nest_scales(matrix);
    take_nested_scales();
  }
  coded_name_ = matrix.name;
  return coded_;
}

void Quantiser::visit_blocks(const PlainMatrix& matrix, Range blocks, const Visitor& visit) {
  const int64_t block = coded_.block;
  const int64_t step = ceil_div(weights_in_window, block);
  for (int64_t first = blocks.begin; first < blocks.end; first += step) {
    const Range window = Range{first, first + step}.within(blocks);
    const Range rows{first * block / matrix.inputs,
                     std::min(ceil_div(window.end * block, matrix.inputs), matrix.outputs)};
    read_rows(matrix, rows);
    share_runs(pool_, window, ceil_div(weights_in_task, block), [&](Range own) {
      visit(own, window_.data() + (own.begin * block - rows.begin * matrix.inputs));
    });
  }
}

void Quantiser::read_rows(const PlainMatrix& matrix, Range rows) {
  const int64_t width = matrix.inputs;
  const int64_t size = rows.size() * width;
  // Blocks may cross rows, so windows differ by a row or two. Growing a little would double the memory.
  if (std::ssize(window_) < size + weights_in_block) {
    window_ = std::vector<float>();
    window_.resize(size + 2 * width + weights_in_block);
  }
  std::fill_n(window_.begin() + size, weights_in_block, 0.0F);
  if (!matrix.is_transposed) {
    return share_runs(pool_, rows, ceil_div(weights_in_task, width), [&](Range own) {
      matrix.read({own, {0, width}}, window_.data() + (own.begin - rows.begin) * width);
    });
  }
  share_runs(pool_, {0, width}, ceil_div(weights_in_task, rows.size()), [&](Range inputs) {
    std::vector<float> stored(inputs.size() * rows.size());
    matrix.read({inputs, rows}, stored.data());
    for (int64_t row = 0; row < rows.size(); ++row) {
      for (int64_t i = 0; i < inputs.size(); ++i)
        window_[row * width + inputs.begin + i] = stored[i * rows.size() + row];
    }
  });
}

// Their mean is that of the whole matrix, so a large one is read once more.
void Quantiser::nest_scales(const PlainMatrix& matrix) {
  nested_name_.clear();
  const Range all = nested_.cover({0, matrix.size()}, weights_in_block, matrix.size());
  std::vector<float>& scales = nested_.scales;
  if (coded_.held == nested_.held) {
    scales = coded_.scales;
  } else {
    scales.resize(all.size());
    visit_blocks(matrix, all, [&](Range blocks, const float* values) {
      for (int64_t index = blocks.begin; index < blocks.end; ++index, values += weights_in_block)
        scales[index] = absmax_of(values, weights_in_block);
    });
  }
  nested_.scale_offset = static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) /
                                            static_cast<double>(all.size()));
  for (float& scale : scales) scale -= nested_.scale_offset;
  nested_.scale_codes.resize(all.size());
  nested_.span_scales.resize(nested_.spans().size());
  const NearestCodes nearest(kernel::dynamic_book);
  share_runs(pool_, all, CodedWeights::blocks_in_span, [&](Range span) {
    const float largest = absmax_of(scales.data() + span.begin, span.size());
    const float factor = reciprocal_of(largest);
    nested_.span_scales[span.begin / CodedWeights::blocks_in_span] = largest;
    for (int64_t index = span.begin; index < span.end; ++index)
      nested_.scale_codes[index] = nearest.of(scales[index] * factor);
  });
  nested_name_ = matrix.name;
}

void Quantiser::take_nested_scales() {
  const Range blocks = coded_.blocks();
  const Range spans = coded_.spans();
  coded_.scale_codes.assign(nested_.scale_codes.begin() + blocks.begin,
                            nested_.scale_codes.begin() + blocks.end);
  coded_.span_scales.assign(nested_.span_scales.begin() + spans.begin,
                            nested_.span_scales.begin() + spans.end);
  coded_.scale_offset = nested_.scale_offset;
  coded_.decode_nested_scales();
}

}  // namespace troupe
