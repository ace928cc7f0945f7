#include <cmath>

#include "kernels/moment_codes.hpp"
#include "kernels/random_bits.hpp"
#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {
namespace {

const kernel::Segment& segment_at(const kernel::Segments& segments, int64_t element) {
  return *std::find_if(segments.table, segments.table + segments.count,
                       [&](const kernel::Segment& segment) { return segment.elements.contains(element); });
}

uint32_t rounding_word(const kernel::Segments& segments, int64_t col, int32_t key, int64_t step) {
  const kernel::Segment& segment = segment_at(segments, segments.first + col);
  const int64_t index = segments.first + col - segment.elements.begin;
  const int64_t row_length = segment.width + segment.gap;
  return kernel::random_bits(
      key, segment.tensor, step)[segment.corner + index / segment.width * row_length + index % segment.width];
}

// A bf16 has 8 significant bits. The noise carries the value's f32 away from zero, by less than one step.
double rounded_with_noise(double value, uint32_t noise) {
  if (!std::isfinite(value) || value == 0) return value;
  const double single = static_cast<float>(value);
  const double step = std::ldexp(1, std::ilogb(single) - 7);
  return std::copysign(step * std::floor(std::abs(single) / step + noise / 65536.0), single);
}

const kernel::DynamicBook& book_for(bool is_signed) {
  return is_signed ? kernel::dynamic_book : kernel::unsigned_book;
}

std::vector<double> moments_in(const kernel::Moment& moment, bool is_signed, const kernel::Segment& segment,
                               Range block) {
  if (segment.block_bits == 0) return {at(moment.plain, 0, segment.moment_of(block.begin))};
  std::vector<double> values;
  for (int64_t element = block.begin; element < block.end; ++element) {
    values.push_back(book_for(is_signed).at(moment.codes.as<uint8_t>()[segment.moment_of(element)]) *
                     at(moment.scales, 0, segment.scale_of(element)));
  }
  return values;
}

void store_as_codes(const std::vector<double>& values, const kernel::Moment& moment, bool is_signed,
                    const kernel::Segment& segment, Range block) {
  const auto [least, most] = std::ranges::minmax(values);
  double scale = most >= -least ? most : least;
  if (std::abs(scale) < kernel::least_moment_scale) scale = 0;
  at(moment.scales, 0, segment.scale_of(block.begin)) = scale;
  const kernel::DynamicBook& book = book_for(is_signed);
  for (int64_t i = 0; i < block.size(); ++i) {
    const double ratio = scale == 0 ? 0 : values[i] / scale;
    const auto nearest =
        std::ranges::min_element(book.begin() + (!is_signed && ratio > 0 ? 1 : 0), book.end(), {},
                                 [&](double value) { return std::abs(value - ratio); });
    moment.codes.as<uint8_t>()[segment.moment_of(block.begin + i)] = nearest - book.begin();
  }
}

}  // namespace

void run(const kernel::RoundedAdd& call) {
  for (int64_t i = 0; i < call.sum.cols; ++i) {
    at(call.sum, 0, i) =
        rounded_with_noise(at(call.input, 0, i) + (call.replaces ? 0 : at(call.sum, 0, i)),
                           kernel::RoundingNoise::value(rounding_word(call.segments, i, call.key, 0)));
  }
}

// A block at a time, by the plain rules. A plain moment is a block of one.
void run(const kernel::LeanUpdate& call, DType dtype) {
  using kernel::RoundingNoise;
  const kernel::UpdateTarget& target = call.target;
  const bool rounds = dtype == DType::bf16 && !target.working.present();
  const auto stored = [&](double value, int64_t col, uint32_t (*noise)(uint32_t)) {
    return rounds ? rounded_with_noise(
                        value, noise(rounding_word(call.segments, col, call.key, target.state->updates)))
                  : value;
  };
  for (Range cols; cols.end < target.weights.cols && target.state->skip == 0;) {
    const kernel::Segment& segment = segment_at(call.segments, call.segments.first + cols.end);
    cols = {cols.end, cols.end + (1 << segment.block_bits)};
    const Range block = cols.shifted(call.segments.first);
    const kernel::UpdateTarget part{target.state,
                                    target.weights.col_range(cols),
                                    target.gradient.col_range(cols),
                                    target.decayed.shifted(-cols.begin),
                                    target.weight_decay,
                                    target.working.present() ? target.working.col_range(cols) : View{}};
    if (call.has_moments()) {
      std::vector<double> first = moments_in(call.first, true, segment, block);
      std::vector<double> second = moments_in(call.second, false, segment, block);
      run(kernel::AdamW{part, View::vector(first.data(), DType::f64, block.size()),
                        View::vector(second.data(), DType::f64, block.size()), call.beta1, call.beta2,
                        call.epsilon});
      if (segment.block_bits == 0) {
        const int64_t index = segment.moment_of(block.begin);
        at(call.first.plain, 0, index) = stored(first[0], cols.begin, RoundingNoise::first_moment);
        at(call.second.plain, 0, index) = stored(second[0], cols.begin, RoundingNoise::second_moment);
      } else {
        store_as_codes(first, call.first, true, segment, block);
        store_as_codes(second, call.second, false, segment, block);
      }
    } else {
      run(kernel::Sgd{part});
    }
    for (int64_t col = cols.begin; col < cols.end; ++col)
      at(target.weights, 0, col) = stored(at(target.weights, 0, col), col, RoundingNoise::value);
  }
}

}  // namespace troupe::test::reference
