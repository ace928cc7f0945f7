// The references keep a cache as its shape says: a row for each place.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/random_bits.hpp"
#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

// The rows of the cache that a sequence's query sees.
std::vector<int64_t> places_seen(const kernel::CachedAttention& call, int64_t sequence) {
  const int32_t* span = call.spans.row<int32_t>(sequence);
  std::vector<int64_t> places;
  for (int64_t place = span[0]; place < span[1]; ++place) {
    if (call.pattern.window != 0 && span[1] - place > call.pattern.window) continue;
    const int64_t page = call.pages.row<int32_t>(sequence)[place / kernel::cache_page_size];
    places.push_back(page * kernel::cache_page_size + place % kernel::cache_page_size);
  }
  return places;
}

double softly_capped(double value, double cap) { return cap != 0 ? cap * std::tanh(value / cap) : value; }

// The least weight that top_k and top_p keep.
double least_kept(const kernel::SampleTokens& call, std::vector<double> weights) {
  std::ranges::sort(weights, std::greater());
  if (call.top_k > 0 && call.top_k < std::ssize(weights))
    std::erase_if(weights, [least = weights[call.top_k - 1]](double weight) { return weight < least; });
  if (call.top_p == 1) return weights.back();
  double wanted = call.top_p * std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) {
    wanted -= weight;
    if (wanted <= 0) return weight;
  }
  return weights.back();
}

}  // namespace

void run(const kernel::FillCache& call) {
  for (int64_t token = 0; token < call.key.rows; ++token) {
    const int64_t place = index_at(call.places, token);
    std::copy_n(call.key.row<double>(token), call.key.cols, call.cache.keys.row<double>(place));
    std::copy_n(call.value.row<double>(token), call.key.cols, call.cache.values.row<double>(place));
  }
}

void run(const kernel::CachedAttention& call) {
  const kernel::AttentionPattern& pattern = call.pattern;
  const int64_t size = pattern.head_size;
  const double scale = pattern.scale != 0 ? pattern.scale : 1 / std::sqrt(size);
  for (int64_t sequence = 0; sequence < call.query.rows; ++sequence) {
    const std::vector<int64_t> places = places_seen(call, sequence);
    for (int64_t head = 0; head < call.query.cols / size; ++head) {
      const int64_t key_col = (head + pattern.group_offset) / pattern.group_size * size;
      const double* query = &at(call.query, sequence, head * size);
      std::vector<double> weights;
      for (const int64_t place : places) {
        const double dot = std::inner_product(query, query + size, &at(call.cache.keys, place, key_col), 0.0);
        weights.push_back(softly_capped(scale * dot, pattern.cap));
      }
      if (call.sinks.present()) weights.push_back(at(call.sinks, 0, head));
      const double largest = std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp(weight - largest);
      const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int64_t col = 0; col < size; ++col) {
        double& output = at(call.output, sequence, head * size + col) = 0;
        for (size_t i = 0; i < places.size(); ++i)
          output += weights[i] / sum * at(call.cache.values, places[i], key_col + col);
      }
    }
  }
}

void run(const kernel::SampleTokens& call) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  for (int64_t row = 0; row < call.logits.rows; ++row) {
    const std::vector<double> logits(call.logits.row<double>(row), &at(call.logits, row, call.logits.cols));
    const double peak = softly_capped(std::ranges::max(logits), call.cap);
    double* drawn = call.drawn.row<double>(row);
    if (peak == -endless || !std::ranges::all_of(logits, [](double logit) { return logit < endless; })) {
      drawn[0] = 0;
      drawn[1] = std::numeric_limits<double>::quiet_NaN();
      continue;
    }
    std::vector<double> weights;
    weights.reserve(logits.size());
    for (const double logit : logits) {
      weights.push_back(
          std::exp((softly_capped(logit, call.cap) - peak) / (call.temperature != 0 ? call.temperature : 1)));
    }
    std::vector<double> scores = logits;
    if (call.temperature != 0) {
      const double least = least_kept(call, weights);
      const kernel::RandomBits bits = kernel::random_bits(index_at(call.keys, row), 0);
      for (int64_t id = 0; id < call.logits.cols; ++id)
        scores[id] = weights[id] < least ? 0 : weights[id] / -std::log1p(-(bits[id] + 0.5) * 0x1p-32);
    }
    const auto id = std::ranges::max_element(scores) - scores.begin();
    drawn[0] = static_cast<double>(id);
    drawn[1] = std::log(weights[id] / std::accumulate(weights.begin(), weights.end(), 0.0));
  }
}

}  // namespace troupe::test::reference
