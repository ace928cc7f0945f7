// The key/value cache, and attention over it. A page holds its heads one after another. A head's keys are
// [head_size, tokens], so that a token's score has a vector lane of its own, and its values are
// [tokens, head_size].
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sampling/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t page_size = kernel::cache_page_size;
constexpr float hidden = -std::numeric_limits<float>::infinity();

// One sequence's query heads that read one key/value head. Places count from the first page that they see.
struct Group {
  Group(const kernel::CachedAttention& call, int64_t sequence, int64_t head)
      : size(call.pattern.head_size), stride(round_up(size, 2 * lanes)), key_head(head) {
    const kernel::AttentionPattern& pattern = call.pattern;
    heads = Range{head, head + 1}
                .scaled(pattern.group_size)
                .shifted(-pattern.group_offset)
                .within({0, call.query.cols / size});
    const int32_t* span = call.spans.row<int32_t>(sequence);
    TROUPE_ASSERT(0 <= span[0] && span[0] < span[1] && span[1] <= call.pages.cols * page_size);
    TROUPE_ASSERT(pattern.longest == 0 || span[1] - span[0] <= pattern.longest);
    const int64_t first = pattern.window > 0 ? std::max<int64_t>(span[0], span[1] - pattern.window) : span[0];
    pages = call.pages.row<int32_t>(sequence) + first / page_size;
    places = Range{first, span[1]}.shifted(-(first / page_size * page_size));
    length = round_up(places.end, page_size);
  }

  template <class T>
  const T* page(const View& cache, int64_t index) const {
    TROUPE_ASSERT(pages[index] >= 0 && pages[index] < cache.rows / page_size);
    return cache.as<T>() + (pages[index] * cache.cols + key_head * size) * page_size;
  }

  int64_t size;
  int64_t stride;  // Of the queries and the sums.
  int64_t key_head;
  Range heads;
  const int32_t* pages = nullptr;
  Range places;
  int64_t length = 0;  // Of a row of scores: whole pages.
};

// Pages lie anywhere, so the processor cannot foresee the next one. Both steps fetch it as they go.
template <int Rows, class T>
HWY_NOINLINE void score_page(const Group& group, const float* queries, const T* keys, const T* next,
                             float* scores) {
  constexpr int width = page_size / lanes;
  Vector sums[Rows][width];
#pragma GCC unroll 16
  for (int i = 0; i < Rows * width; ++i) sums[i / width][i % width] = zeros();
  for (int64_t col = 0; col < group.size; ++col) {
    __builtin_prefetch(next + col * page_size);
#pragma GCC unroll 4
    for (int j = 0; j < width; ++j) {
      const Vector key = load(keys + col * page_size + j * lanes);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i)
        sums[i][j] = hn::MulAdd(splat(queries[i * group.stride + col]), key, sums[i][j]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Rows * width; ++i)
    store(sums[i / width][i % width], scores + i / width * group.length + i % width * lanes);
}

template <int Rows, class T>
HWY_NOINLINE void add_page(const Group& group, const float* weights, Range tokens, const T* values,
                           const T* next, float* totals) {
  const int64_t size = group.size;
  for (int64_t col = 0; col < size; col += 2 * lanes) {
    const int64_t left = size - col;
    Vector sums[Rows][2];
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) sums[i][0] = sums[i][1] = zeros();
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const T* ahead = next + col * page_size + token * std::min(left, 2 * lanes);
      __builtin_prefetch(ahead);
      if (lanes * sizeof(T) >= 64) __builtin_prefetch(ahead + lanes);
      const Vector low = load(values + token * size + col, left);
      const Vector high = left > lanes ? load(values + token * size + col + lanes, left - lanes) : zeros();
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
        const Vector weight = splat(weights[i * group.length + token]);
        sums[i][0] = hn::MulAdd(weight, low, sums[i][0]);
        sums[i][1] = hn::MulAdd(weight, high, sums[i][1]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Rows; ++i) {
      float* total = totals + i / 2 * group.stride + col + i % 2 * lanes;
      store(hn::Add(load(total), sums[i / 2][i % 2]), total);
    }
  }
}

// Calls visit<a number of rows>(the first of them), until all rows have had their turn.
template <class Visitor>
void for_each_patch(int64_t rows, Visitor visit) {
  int64_t row = 0;
  for (; rows - row >= 4; row += 4) visit.template operator()<4>(row);
  if (rows - row == 3) visit.template operator()<3>(row);
  if (rows - row == 2) visit.template operator()<2>(row);
  if (rows - row == 1) visit.template operator()<1>(row);
}

// Turns one head's scores into its softmax.
void weigh(const Group& group, float cap, float sink, float* scores) {
  const int64_t length = group.length;
  for (int64_t i = 0; cap > 0 && i < length; i += lanes)
    store(hn::Mul(Tanh::value(hn::Mul(load(scores + i), splat(1 / cap))), splat(cap)), scores + i);
  std::fill(scores, scores + group.places.begin, hidden);
  std::fill(scores + group.places.end, scores + length, hidden);
  Vector largest = splat(std::max(sink, std::numeric_limits<float>::lowest()));
  for (int64_t i = 0; i < length; i += lanes) largest = hn::Max(load(scores + i), largest);
  largest = splat(largest_of(largest));
  Vector sum = zeros();
  for (int64_t i = 0; i < length; i += lanes) {
    const Vector weights = exp(hn::Sub(load(scores + i), largest));
    store(weights, scores + i);
    sum = hn::Add(sum, weights);
  }
  const Vector factor = splat(1 / (sum_of(sum) + hn::GetLane(exp(hn::Sub(splat(sink), largest)))));
  for (int64_t i = 0; i < length; i += lanes) store(hn::Mul(load(scores + i), factor), scores + i);
}

template <class T>
void attend_as(const kernel::CachedAttention& call, int64_t sequence, const Group& group) {
  const int64_t rows = group.heads.size();
  const int64_t pages = group.length / page_size;
  float* queries = thread_scratch(rows * (2 * group.stride + group.length));
  float* totals = queries + rows * group.stride;
  float* scores = totals + rows * group.stride;
  const int64_t first_col = group.heads.begin * group.size;
  const Vector scale = splat(call.pattern.score_scale());
  for (int64_t row = 0; row < rows; ++row) {
    const T* query = call.query.row<T>(sequence) + first_col + row * group.size;
    for (int64_t i = 0; i < group.size; i += lanes)
      store(hn::Mul(load(query + i, group.size - i), scale), queries + row * group.stride + i);
  }

  for (int64_t page = 0; page < pages; ++page) {
    const T* keys = group.page<T>(call.cache.keys, page);
    const T* next =
        page + 1 < pages ? group.page<T>(call.cache.keys, page + 1) : group.page<T>(call.cache.values, 0);
    for_each_patch(rows, [&]<int Rows>(int64_t row) {
      score_page<Rows>(group, queries + row * group.stride, keys, next,
                       scores + row * group.length + page * page_size);
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
    float sink = hidden;
    if (call.sinks.present())
      convert(call.sinks.at(group.heads.begin + row), call.sinks.dtype, &sink, DType::f32, 1);
    weigh(group, call.pattern.cap, sink, scores + row * group.length);
  }
  std::fill_n(totals, rows * group.stride, 0.0F);
  for (int64_t page = 0; page < pages; ++page) {
    const T* values = group.page<T>(call.cache.values, page);
    const T* next = group.page<T>(call.cache.values, std::min(page + 1, pages - 1));
    const Range tokens = group.places.shifted(-page * page_size).within({0, page_size});
    for_each_patch(rows, [&]<int Rows>(int64_t row) {
      add_page<Rows>(group, scores + row * group.length + page * page_size, tokens, values, next,
                     totals + row * group.stride);
    });
  }

  for (int64_t row = 0; row < rows; ++row) {
    T* output = call.output.row<T>(sequence) + first_col + row * group.size;
    for (int64_t i = 0; i < group.size; i += lanes)
      store(load(totals + row * group.stride + i), output + i, group.size - i);
  }
}

void attend_to_cache(const kernel::CachedAttention& call, int64_t sequence, int64_t key_head) {
  const Group group(call, sequence, key_head);
  if (group.heads.empty()) return;
  with_storage(call.query.dtype, [&]<class T>(T) { attend_as<T>(call, sequence, group); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(attend_to_cache);

namespace {

template <class T>
void fill_place(const kernel::FillCache& call, int64_t token) {
  constexpr int64_t page_size = kernel::cache_page_size;
  const int64_t size = call.head_size;
  const int64_t place = *call.places.row<int32_t>(token);
  TROUPE_ASSERT(place >= 0 && place < call.cache.keys.rows);
  const int64_t within = place % page_size;
  const T* key = call.key.row<T>(token);
  T* keys = call.cache.keys.row<T>(place - within) + within;
  for (int64_t col = 0; col < call.key.cols; ++col) keys[col * page_size] = key[col];
  T* values = call.cache.values.row<T>(place - within) + within * size;
  for (int64_t col = 0; col < call.key.cols; col += size)
    std::copy_n(call.value.row<T>(token) + col, size, values + col * page_size);
}

}  // namespace

void run(ThreadPool& pool, const kernel::FillCache& call) {
  // Each element of a key may have a cache line to itself.
  for_each_row_block(pool, call.key.rows, call.key.cols * kernel::cache_page_size, [&](Range tokens) {
    with_storage(call.key.dtype, [&]<class T>(T) {
      for (int64_t token = tokens.begin; token < tokens.end; ++token) fill_place<T>(call, token);
    });
  });
}

// Sequences that share pages tend to be neighbours, so tasks take one head of each in turn.
void run(ThreadPool& pool, const kernel::CachedAttention& call) {
  const int64_t sequences = call.query.rows;
  for_each_task(pool, sequences * (call.cache.keys.cols / call.pattern.head_size), [&](int64_t task) {
    HWY_DYNAMIC_DISPATCH(attend_to_cache)(call, task % sequences, task / sequences);
  });
}

}  // namespace troupe::cpu
#endif
