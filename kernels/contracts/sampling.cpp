// The operands and the work of the key/value cache's kernels and of SampleTokens, in kernels/sampling.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

void check_cache(const KeyValueCache& cache, int64_t head_size, DType dtype) {
  constexpr int64_t widest_head = 1024;
  TROUPE_ASSERT(head_size > 0 && head_size <= widest_head && cache.keys.cols % head_size == 0);
  TROUPE_ASSERT(alike(cache.keys, cache.values) && cache.keys.dtype == dtype);
  TROUPE_ASSERT(cache.keys.contiguous() && cache.values.contiguous());
  TROUPE_ASSERT(cache.keys.rows % cache_page_size == 0 && cache.keys.rows <= INT32_MAX);
}

}  // namespace

bool works(const FillCache& call) {
  if (call.key.size() == 0) return false;
  check_cache(call.cache, call.head_size, call.key.dtype);
  TROUPE_ASSERT(alike(call.key, call.value) && call.key.cols == call.cache.keys.cols);
  TROUPE_ASSERT(is_index_list(call.places, call.key.rows));
  return true;
}

bool works(const CachedAttention& call) {
  if (call.query.size() == 0) return false;
  const AttentionPattern& pattern = call.pattern;
  check_cache(call.cache, pattern.head_size, call.query.dtype);
  TROUPE_ASSERT(pattern.group_size > 0 && pattern.group_offset >= 0);
  TROUPE_ASSERT(pattern.window >= 0 && pattern.longest >= 0 && pattern.noise.rate == 0);
  TROUPE_ASSERT(pattern.scale >= 0 && std::isfinite(pattern.scale));
  TROUPE_ASSERT(pattern.cap >= 0 && std::isfinite(pattern.cap));
  TROUPE_ASSERT(alike(call.query, call.output) && call.query.cols % pattern.head_size == 0);
  const int64_t heads = call.query.cols / pattern.head_size;
  TROUPE_ASSERT((heads - 1 + pattern.group_offset) / pattern.group_size <
                call.cache.keys.cols / pattern.head_size);
  TROUPE_ASSERT(is_matrix(call.pages, call.query.rows, call.pages.cols, DType::i32));
  TROUPE_ASSERT(call.pages.cols > 0 && call.pages.cols * cache_page_size <= INT32_MAX / 2);
  TROUPE_ASSERT(is_matrix(call.spans, call.query.rows, 2, DType::i32));
  TROUPE_ASSERT(!call.sinks.present() || is_float_row(call.sinks, heads));
  return true;
}

bool works(const SampleTokens& call) {
  if (call.logits.rows == 0) return false;
  TROUPE_ASSERT(is_float(call.logits) && call.logits.cols > 0 && call.logits.cols <= INT32_MAX / 2);
  TROUPE_ASSERT(is_index_list(call.keys, call.logits.rows));
  TROUPE_ASSERT(is_matrix(call.drawn, call.logits.rows, 2, DType::f64));
  TROUPE_ASSERT(call.temperature >= 0 && std::isfinite(call.temperature));
  TROUPE_ASSERT(call.top_k >= 0 && call.top_p >= 0 && call.top_p <= 1);
  TROUPE_ASSERT(call.cap >= 0 && std::isfinite(call.cap));
  return true;
}

WorkSize size_of(const FillCache& call) { return moving(call.key, call.value, call.key, call.value); }

// The lengths lie on the device, so this counts every sequence as the longest.
WorkSize size_of(const CachedAttention& call) {
  const AttentionPattern& pattern = call.pattern;
  const View& keys = call.cache.keys;
  int64_t length = call.pages.cols * cache_page_size;
  for (const int64_t bound : {pattern.longest, pattern.window})
    if (bound > 0) length = std::min(length, bound);
  return {fmt::format("{} x {}/{} heads of {} {}", call.query.rows, call.query.cols / pattern.head_size,
                      keys.cols / pattern.head_size, pattern.head_size, name_of(keys.dtype)),
          4 * call.query.size() * length,
          2 * (call.query.bytes() + call.query.rows * length * keys.cols * troupe::size_of(keys.dtype))};
}

WorkSize size_of(const SampleTokens& call) { return moving(call.logits); }

}  // namespace troupe::kernel
