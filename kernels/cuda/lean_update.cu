// Updates with 8-bit moments or without masters, and sums of gradients in bf16. A thread has a pack of eight
// elements, so a block of moments lies with up to eight neighbours in one warp.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"
#include "kernels/lean_update.hpp"
#include "kernels/moment_codes.hpp"
#include "kernels/random_bits.hpp"
#include "kernels/update_rule.hpp"

namespace troupe::cuda {
namespace {

constexpr int lean_pack = 1 << kernel::Segment::least_block_bits;
using LeanFloats = Floats<lean_pack>;
using LeanWords = Pack<uint32_t, lean_pack>;

constexpr int moment_book_size = 256;
static_assert(moment_book_size == block_size, "Each thread copies one value of each book.");

// Few enough that a thread's constants and its segment serve many packs.
constexpr int64_t most_lean_blocks = 16 * multiprocessors;

// The segment in which a thread is. It only moves on.
class SegmentCursor {
 public:
  __device__ SegmentCursor(const kernel::Segments& segments, int32_t key, int64_t step)
      : segments_(segments), key_(key), step_(step) {}

  __device__ const kernel::Segment& move_to(int64_t element) {
    if (segment_ == nullptr || element >= segment_->elements.end) {
      segment_ = &segments_.holding(element);
      bits_ = kernel::random_bits(key_, segment_->tensor, step_);
    }
    return *segment_;
  }

  // A pack seldom crosses the end of a row or of a segment.
  __device__ __forceinline__ LeanWords words_from(int64_t element, int64_t left) {
    LeanWords words{};
    const int64_t count = left < lean_pack ? left : lean_pack;
    for (int64_t done = 0; done < count;) {
      const kernel::Segment& segment = move_to(element + done);
      const kernel::RandomBits run = bits_.from(segment.place_of(element + done) - done);
      TROUPE_UNROLL
      for (int i = 0; i < lean_pack; ++i) words.words[i] = i >= done ? run[i] : words.words[i];
      done += std::min(segment.run_from(element + done), count);
    }
    return words;
  }

 private:
  const kernel::Segments segments_;
  const int32_t key_;
  const int64_t step_;
  const kernel::Segment* segment_ = nullptr;
  kernel::RandomBits bits_;
};

using NoiseKind = uint32_t (*)(uint32_t);

template <NoiseKind Noise>
__device__ __forceinline__ void store_rounded(const LeanFloats& floats, const LeanWords& /*words*/, float* to,
                                              int64_t left) {
  store(floats, to, left);
}

template <NoiseKind Noise>
__device__ __forceinline__ void store_rounded(const LeanFloats& floats, const LeanWords& words,
                                              __nv_bfloat16* to, int64_t left) {
  Pack<__nv_bfloat16, lean_pack> pack{};
  TROUPE_UNROLL
  for (int i = 0; i < lean_pack; ++i)
    pack.words[i / 2] |= kernel::rounded_to_bf16(__float_as_uint(floats[i]), Noise(words.words[i]))
                         << i % 2 * 16;
  put(pack, to, left);
}

__global__ void __launch_bounds__(block_size) add_rounded(kernel::RoundedAdd call) {
  SegmentCursor cursor(call.segments, call.key, 0);
  for_each_pack<lean_pack>(1, call.sum.cols, [&](int64_t /*row*/, int64_t col, int64_t left) {
    auto* place = at<__nv_bfloat16>(call.sum, 0, col);
    LeanFloats sum = load<lean_pack>(at<float>(call.input, 0, col), left);
    if (!call.replaces) {
      const LeanFloats earlier = load<lean_pack>(place, left);
      for (int i = 0; i < lean_pack; ++i) sum[i] += earlier[i];
    }
    store_rounded<kernel::RoundingNoise::value>(sum, cursor.words_from(call.segments.first + col, left),
                                                place, left);
  });
}

template <bool Signed>
__device__ __forceinline__ uint32_t moment_code_of(float ratio) {
  using kernel::RankCurve;
  constexpr RankCurve curve(Signed);
  float slope = curve.slope();
  float intercept = curve.intercept();
  float height = fmaf(fabsf(ratio), slope, intercept);
  TROUPE_UNROLL
  for (int decade = 1; decade < RankCurve::decades; ++decade) {
    slope /= RankCurve::widening;
    intercept *= 2;
    height = fminf(height, fmaf(fabsf(ratio), slope, intercept));
  }
  const float decade_start = __uint_as_float(__float_as_uint(height) & 0x7f800000U);
  const float lowered = height - RankCurve::overhang;
  const bool is_one = !(height < curve.rank_of_one() - RankCurve::last_overhang);
  const auto rank = static_cast<int>(is_one                   ? curve.rank_of_one()
                                     : lowered < decade_start ? lowered
                                                              : height);
  // The signed book has no -1.
  if (Signed) return std::max(kernel::signed_zero_code + (ratio < 0 ? -rank : rank), 0);
  return ratio > 0 ? std::max(rank - 1, 1) : 0;
}

// Where a pack's moments lie.
struct MomentPlace {
  int64_t moment = 0;
  int64_t scale = 0;
  int team = 0;  // The threads that share its block, or zero if its moments are plain.
};

template <class T>
__device__ __forceinline__ LeanFloats load_moment(const kernel::Moment& moment, MomentPlace place,
                                                  const float* book, int64_t left) {
  if (place.team == 0) return load<lean_pack>(at<T>(moment.plain, 0, place.moment), left);
  const auto codes = fetch<lean_pack>(at<uint8_t>(moment.codes, 0, place.moment), lean_pack);
  const float scale = *at<float>(moment.scales, 0, place.scale);
  LeanFloats values;
  TROUPE_UNROLL
  for (int i = 0; i < lean_pack; ++i) values[i] = book[codes.words[i / 4] >> i % 4 * 8 & 0xff] * scale;
  return values;
}

// The whole warp must call it, whose teams may differ in size. With its sign as its lowest bit, and flipped,
// a float is ordered by magnitude and then by sign.
template <bool Signed>
__device__ __forceinline__ void encode_moment(const LeanFloats& values, const kernel::Moment& moment,
                                              MomentPlace place) {
  uint32_t largest = 0;
  TROUPE_UNROLL
  for (int i = 0; i < lean_pack; ++i) {
    const uint32_t bits = __float_as_uint(values[i]);
    largest = std::max(largest, bits << 1 | ~bits >> 31);
  }
  TROUPE_UNROLL
  for (int distance = 1; distance * lean_pack < 1 << kernel::Segment::most_block_bits; distance *= 2) {
    const uint32_t other = __shfl_xor_sync(whole_warp, largest, distance);
    if (distance < place.team) largest = std::max(largest, other);
  }
  if (place.team == 0) return;
  float scale = __uint_as_float(largest >> 1 | ~largest << 31);
  if (fabsf(scale) < kernel::least_moment_scale) scale = 0;
  const float inverse = scale == 0 ? 0 : 1 / scale;
  Pack<uint8_t, lean_pack> codes{};
  TROUPE_UNROLL
  for (int i = 0; i < lean_pack; ++i)
    codes.words[i / 4] |= moment_code_of<Signed>(values[i] * inverse) << i % 4 * 8;
  put(codes, at<uint8_t>(moment.codes, 0, place.moment), lean_pack);
  if ((threadIdx.x & (place.team - 1)) == 0) *at<float>(moment.scales, 0, place.scale) = scale;
}

template <class T>
__global__ void __launch_bounds__(block_size, 1) apply_lean_update(kernel::LeanUpdate call) {
  using kernel::RoundingNoise;
  const kernel::UpdateTarget& target = call.target;
  if (target.state->skip != 0) return;
  auto* books = shared_memory<float>();  // The signed one, then the unsigned one.
  const bool has_codes = call.first.codes.cols > 0;
  if (has_codes) {
    books[threadIdx.x] = kernel::dynamic_value(threadIdx.x);
    books[moment_book_size + threadIdx.x] = kernel::unsigned_value(threadIdx.x);
    __syncthreads();
  }
  const kernel::StepFactors step(*target.state, target.weight_decay);
  const kernel::AdamFactors adam(*target.state, call.beta1, call.beta2, call.epsilon);
  SegmentCursor cursor(call.segments, call.key, target.state->updates);

  // A warp stays together, so a thread may have nothing left.
  const int64_t in_warp = threadIdx.x % warp_size * lean_pack;
  for (int64_t col = (int64_t{blockIdx.x} * block_size + threadIdx.x) * lean_pack;
       col - in_warp < target.weights.cols; col += int64_t{gridDim.x} * block_size * lean_pack) {
    const int64_t left = target.weights.cols - col;
    const int64_t element = call.segments.first + col;
    MomentPlace place;
    if (left > 0) {
      const kernel::Segment& segment = cursor.move_to(element);
      place = {segment.moment_of(element), segment.scale_of(element), (1 << segment.block_bits) / lean_pack};
    }
    LeanFloats weights = load<lean_pack>(at<T>(target.weights, 0, col), left);
    const LeanFloats gradient = load<lean_pack>(at<T>(target.gradient, 0, col), left);
    const auto decays = [&](int i) { return target.decayed.contains(col + i); };
    const LeanWords words = std::is_same_v<T, float> ? LeanWords{} : cursor.words_from(element, left);
    if (call.has_moments()) {
      LeanFloats first = load_moment<T>(call.first, place, books, left);
      LeanFloats second = load_moment<T>(call.second, place, books + moment_book_size, left);
      TROUPE_UNROLL
      for (int i = 0; i < lean_pack; ++i) {
        const float direction = adam.advance(gradient[i] * step.gradient_scale, first[i], second[i]);
        weights[i] = fmaf(-adam.step_size, direction, weights[i] * (decays(i) ? step.kept : 1));
      }
      if (place.team == 0) {
        store_rounded<RoundingNoise::first_moment>(first, words, at<T>(call.first.plain, 0, place.moment),
                                                   left);
        store_rounded<RoundingNoise::second_moment>(second, words, at<T>(call.second.plain, 0, place.moment),
                                                    left);
      }
      if (has_codes) {
        encode_moment<true>(first, call.first, place);
        encode_moment<false>(second, call.second, place);
      }
    } else {
      TROUPE_UNROLL
      for (int i = 0; i < lean_pack; ++i) {
        const float slope =
            fmaf(weights[i], decays(i) ? step.weight_decay : 0, gradient[i] * step.gradient_scale);
        weights[i] = fmaf(-step.learning_rate, slope, weights[i]);
      }
    }
    store_rounded<RoundingNoise::value>(weights, words, at<T>(target.weights, 0, col), left);
    if (std::is_same_v<T, float> && target.working.present()) store(weights, target.working, 0, col, left);
  }
}

}  // namespace

void run(const Queue& queue, const kernel::RoundedAdd& call) {
  launch(queue, add_rounded, pack_grid(1, call.sum.cols, lean_pack, most_lean_blocks), call);
}

void run(const Queue& queue, const kernel::LeanUpdate& call) {
  const View& weights = call.target.weights;
  const Grid grid{pack_grid(1, weights.cols, lean_pack, most_lean_blocks).blocks, block_size,
                  sizeof(float) * 2 * moment_book_size};
  launch(queue, weights.dtype == DType::f32 ? apply_lean_update<float> : apply_lean_update<__nv_bfloat16>,
         grid, call);
}

}  // namespace troupe::cuda
