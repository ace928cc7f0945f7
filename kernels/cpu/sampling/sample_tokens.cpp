// Draws an id from each row of logits. A row is one task, and its weights lie in that thread's scratch,
// padded with zeros to whole vectors.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sampling/sample_tokens.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <cmath>
#include <span>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/dropout-inl.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

// Widens the logits, and returns the largest. That is not finite if any is NaN or positive infinity.
template <class T>
float widen_logits(const T* logits, int64_t ids, float* to) {
  Vector largest = splat(-infinity);
  auto sound = hn::Eq(zeros(), zeros());
  for (int64_t i = 0; i < ids; i += lanes) {
    const Vector x = load_or(-infinity, logits + i, ids - i);
    store(x, to + i);
    largest = hn::Max(x, largest);
    sound = hn::And(sound, hn::Lt(x, splat(infinity)));
  }
  return hn::AllTrue(Floats(), sound) ? largest_of(largest) : infinity;
}

HWY_INLINE Vector capped(Vector logits, float cap) {
  return cap == 0 ? logits : hn::Mul(Tanh::value(hn::Mul(logits, splat(1 / cap))), splat(cap));
}

// What the weights of at least `least` add up to: their number, or their sum.
enum class Measure { count, sum };

// Short runs are summed in f32 and the runs in f64, or one likely id would swallow a long tail.
double measure_from(std::span<const float> weights, float least, Measure measure) {
  constexpr int64_t run_length = 32 * lanes;
  double total = 0;
  for (int64_t start = 0; start < std::ssize(weights); start += run_length) {
    const int64_t end = std::min<int64_t>(std::ssize(weights), start + run_length);
    Vector sum = zeros();
    for (int64_t i = start; i < end; i += lanes) {
      const Vector weight = load(weights.data() + i);
      const Vector term = measure == Measure::sum ? weight : splat(1);
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Ge(weight, splat(least)), term));
    }
    total += sum_of(sum);
  }
  return total;
}

// Moves the weights in [low, high) to the start of `to`, which may be where they are, and pads them.
std::span<const float> keep_between(std::span<const float> weights, float low, float high, float* to) {
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(weights); i += lanes) {
    const Vector weight = load(weights.data() + i);
    const auto kept = hn::And(hn::Ge(weight, splat(low)), hn::Lt(weight, splat(high)));
    if (hn::AllFalse(Floats(), kept)) continue;
    if (hn::AllTrue(Floats(), kept)) {
      store(weight, to + count);
      count += lanes;
      continue;
    }
    // On AVX2, Highway's CompressStore builds its table anew in each call.
    uint8_t bits[8];
    hn::StoreMaskBits(Floats(), kept, bits);
    for (int lane = 0; lane < lanes; ++lane) {
      to[count] = weights[i + lane];
      count += bits[lane / 8] >> lane % 8 & 1;
    }
  }
  std::fill(to + count, to + round_up(count, lanes), 0.0F);
  return {to, static_cast<size_t>(round_up(count, lanes))};
}

// The largest threshold, of at least `least`, from which the weights measure `wanted`. Positive floats are
// ordered as their bits. Each step sets aside the weights that it has decided, so few steps see them all.
float threshold_for(std::span<const float> weights, float least, Measure measure, double wanted,
                    float* undecided) {
  const auto number = [](uint32_t bits) { return std::bit_cast<float>(bits); };
  auto low = std::bit_cast<uint32_t>(least);
  auto high = std::bit_cast<uint32_t>(2.0F);
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    const double found = measure_from(weights, number(middle), measure);
    if (found >= wanted) {
      low = middle;
    } else {
      high = middle;
      wanted -= found;
    }
    weights = keep_between(weights, number(low), number(high), undecided);
  }
  return std::min(number(low), 1.0F);
}

// E is at least u, so an id can only take the lead if its weight exceeds u · the best ratio so far. Few do,
// and only those need a logarithm.
int64_t winner_of(std::span<const float> weights, float least, kernel::RandomBits bits) {
  constexpr double unit = 0x1p-24 * (1 - 0x1p-20);  // Of a word's top 24 bits, less a margin for rounding.
  int64_t winner = 0;
  double best = 0;
  Vector bar = zeros();
  const States first = along(bits);
  for (int64_t i = 0; i < std::ssize(weights); i += lanes) {
    const Vector weight = load(weights.data() + i);
    const auto top = hn::ShiftRight<8>(random_words(advanced(first, i)));
    const Vector draw = hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), top));
    if (HWY_LIKELY(hn::AllFalse(Floats(),
                                hn::And(hn::Gt(weight, hn::Mul(draw, bar)), hn::Ge(weight, splat(least))))))
      continue;
    for (int64_t id = i; id < i + lanes; ++id) {
      const double u = (bits[id] + 0.5) * 0x1p-32;
      if (weights[id] < least || weights[id] <= u * best) continue;
      const double ratio = weights[id] / -std::log1p(-u);
      if (ratio <= best) continue;
      best = ratio;
      winner = id;
    }
    bar = splat(static_cast<float>(best * unit));
  }
  return winner;
}

void sample_row(const kernel::SampleTokens& call, int64_t row) {
  const int64_t ids = call.logits.cols;
  const int64_t padded = round_up(ids, lanes);
  float* const memory = thread_scratch(2 * padded);
  double* const drawn = call.drawn.row<double>(row);
  float largest = 0;
  with_storage(call.logits.dtype,
               [&]<class T>(T) { largest = widen_logits(call.logits.row<T>(row), ids, memory); });
  const bool greedy = call.temperature == 0;
  int64_t id = greedy ? std::find(memory, memory + ids, largest) - memory : 0;
  const Vector peak = capped(splat(largest), call.cap);
  if (largest == infinity || hn::GetLane(peak) == -infinity) {
    drawn[0] = 0;
    drawn[1] = std::numeric_limits<double>::quiet_NaN();
    return;
  }

  const float sharpness = greedy ? 1 : 1 / call.temperature;
  for (int64_t i = 0; i < ids; i += lanes)
    store(exp(hn::Mul(hn::Sub(capped(load(memory + i), call.cap), peak), splat(sharpness))), memory + i);
  std::fill(memory + ids, memory + padded, 0.0F);
  const std::span<const float> weights(memory, padded);
  const double sum = measure_from(weights, 0, Measure::sum);

  if (!greedy) {
    float least = 0;
    if (call.top_k > 0 && call.top_k < ids)
      least = threshold_for(weights, 0, Measure::count, static_cast<double>(call.top_k), memory + padded);
    if (call.top_p < 1) {
      const double kept = least > 0 ? measure_from(weights, least, Measure::sum) : sum;
      least = threshold_for(weights, least, Measure::sum, call.top_p * kept, memory + padded);
    }
    id = winner_of(weights, least, kernel::random_bits(*call.keys.row<int32_t>(row), 0));
  }
  float logit = 0;
  convert(call.logits.at(row * call.logits.stride + id), call.logits.dtype, &logit, DType::f32, 1);
  drawn[0] = static_cast<double>(id);
  drawn[1] = double{hn::GetLane(hn::Sub(capped(splat(logit), call.cap), peak))} * sharpness - std::log(sum);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(sample_row);

void run(ThreadPool& pool, const kernel::SampleTokens& call) {
  // A denormal temperature has no finite inverse, and a task would read it as zero.
  kernel::SampleTokens normal = call;
  if (call.temperature > 0)
    normal.temperature = std::max(call.temperature, std::numeric_limits<float>::min());
  for_each_row_block(pool, call.logits.rows, call.logits.cols, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) HWY_DYNAMIC_DISPATCH(sample_row)(normal, row);
  });
}

}  // namespace troupe::cpu
#endif
