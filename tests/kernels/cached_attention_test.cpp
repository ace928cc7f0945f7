#include <algorithm>
#include <numeric>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr int64_t page_places = kernel::cache_page_size;

struct Sequences {
  std::vector<Range> spans;
  int64_t heads = 1;
  kernel::AttentionPattern pattern{.head_size = 8};
  bool sinks = false;

  int64_t width() const { return heads * pattern.head_size; }
  int64_t key_width() const {
    return ceil_div(heads + pattern.group_offset, pattern.group_size) * pattern.head_size;
  }
};

// Full of NaNs.
kernel::KeyValueCache empty_cache(Workbench& bench, int64_t pages, int64_t width) {
  const auto half = [&] {
    return bench.scratch(1, pages * page_places * width, bench.dtype()).reshaped(pages * page_places, width);
  };
  return {half(), half()};
}

// Puts the tokens of each sequence in turn into pages in a random order, and attends.
View attend_from_cache(Workbench& bench, const Sequences& batch, View query, View key, View value) {
  int64_t most_pages = 1;
  for (const Range span : batch.spans) most_pages = std::max(most_pages, ceil_div(span.end, page_places));
  const int64_t count = std::ssize(batch.spans);
  Values pages(count * most_pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::shuffle(pages.begin(), pages.end(), std::mt19937(pages.size()));
  Values places;
  Values spans;
  kernel::AttentionPattern pattern = batch.pattern;
  for (int64_t sequence = 0; sequence < count; ++sequence) {
    const Range span = batch.spans[sequence];
    const auto own = pages.begin() + sequence * most_pages;
    for (int64_t place = span.begin; place < span.end; ++place)
      places.push_back(own[place / page_places] * page_places + static_cast<double>(place % page_places));
    std::fill(own + ceil_div(span.end, page_places), own + most_pages, INT32_MAX);
    spans.insert(spans.end(), {static_cast<double>(span.begin), static_cast<double>(span.end)});
    pattern.longest = std::max(pattern.longest, span.size());
  }
  const kernel::KeyValueCache cache = empty_cache(bench, count * most_pages, batch.key_width());
  bench.launch(kernel::FillCache{key, value, bench.indices(places), pattern.head_size, cache});
  const View output = bench.output(count, batch.width());
  bench.launch(kernel::CachedAttention{pattern, query, cache,
                                       bench.matrix(count, most_pages, pages, DType::i32),
                                       bench.matrix(count, 2, spans, DType::i32), output,
                                       batch.sinks ? bench.random(1, batch.heads, 3) : View{}});
  return output;
}

Case one_token_each(const Sequences& batch, bool as_a_job = false) {
  return [=](Workbench& bench) {
    if (as_a_job) bench.act_as_a_job();
    int64_t tokens = 0;
    for (const Range span : batch.spans) tokens += span.size();
    const View query = bench.random(std::ssize(batch.spans), batch.width(), 4);
    const View key = bench.random(tokens, batch.key_width());
    attend_from_cache(bench, batch, query, key, bench.random(tokens, batch.key_width()));
  };
}

TEST(CachedAttention, MatchesItsReference) {
  const auto draw = [] {
    Sequences batch{.heads = any(1, 12),
                    .pattern = {.head_size = any(1, 40),
                                .group_size = any(1, 11),
                                .window = any_flag() ? any(1, 60) : 0,
                                .scale = static_cast<float>(any(0, 4)) / 10,
                                .cap = any_flag() ? static_cast<float>(any(1, 20)) / 4 : 0},
                    .sinks = any_flag()};
    batch.pattern.group_offset = any(0, batch.pattern.group_size - 1);
    for (int64_t left = any(0, 2); left > 0; --left)
      batch.spans.push_back(Range{0, any(1, 70)}.shifted(any(0, page_places - 1)));
    return one_token_each(batch, any_flag());
  };
  EXPECT_TRUE(always_matches_reference(draw));
}

TEST(CachedAttention, MatchesItsReferenceAtUsualHeadSizesAndGroups) {
  for (const auto& [size, group] : {std::pair{64, 3}, {80, 1}, {128, 7}, {128, 16}, {256, 8}, {512, 2}}) {
    const Sequences batch{{{0, 1}, {3, 37}}, group, {.head_size = size, .group_size = group}};
    EXPECT_TRUE(matches_in_every_type(one_token_each(batch, true))) << size << ", " << group;
  }
}

// CUDA cuts a sequence into splits of 256 places, and into longer ones once there would be more than 16.
TEST(CachedAttention, MatchesItsReferenceOnLongSequences) {
  for (const int64_t window : {int64_t{0}, int64_t{250}, INT64_MAX}) {
    const Sequences batch{{{0, 256}, {15, 257}, {0, 2}, {7, 700}},
                          3,
                          {.head_size = 8, .group_size = 2, .window = window},
                          true};
    EXPECT_TRUE(matches_in_every_type(one_token_each(batch))) << window;
  }
  EXPECT_TRUE(matches_reference(one_token_each({.spans = {{15, 260}}})));
  EXPECT_TRUE(
      matches_reference(one_token_each({{{0, 4096}, {9, 4200}}, 2, {.head_size = 8, .group_size = 2}})));
}

TEST(CachedAttention, GivesWhatAttentionGivesTheLastToken) {
  constexpr int64_t tokens = 45;
  const Sequences batch{
      {{2, 2 + tokens}}, 5, {.head_size = 12, .group_size = 3, .group_offset = 1, .window = 20, .cap = 2}};
  on_reference_and_backends([&](Workbench& bench) {
    kernel::Attention whole{batch.pattern,
                            bench.random(tokens, batch.width(), 4),
                            bench.random(tokens, batch.key_width()),
                            bench.random(tokens, batch.key_width()),
                            bench.output(tokens, batch.width()),
                            bench.output(tokens, batch.heads)};
    whole.pattern.offsets = bench.indices({0, tokens});
    bench.launch(whole);
    constexpr Range last{tokens - 1, tokens};
    const View output = attend_from_cache(bench, batch, whole.query.row_range(last), whole.key, whole.value);
    EXPECT_TRUE(near(bench.read(output), bench.read(whole.output.row_range(last))));
  });
}

TEST(CachedAttention, GivesASequenceTheSameBitsAloneAndInOtherPages) {
  Sequences together{{{4, 304}, {0, 900}}, 2, {.head_size = 16, .group_size = 2}};
  Sequences alone = together;
  alone.spans.pop_back();
  on_reference_and_backends([&](Workbench& bench) {
    const View query = bench.random(2, together.width(), 4);
    const View key = bench.random(1200, together.key_width());
    const View value = bench.random(1200, together.key_width());
    const View first = attend_from_cache(bench, together, query, key, value).row_range({0, 1});
    const View second = attend_from_cache(bench, alone, query.row_range({0, 1}), key.row_range({0, 300}),
                                          value.row_range({0, 300}));
    EXPECT_EQ(bench.read(first), bench.read(second));
  });
}

// With equal scores, a result is the mean of the values.
TEST(CachedAttention, ReadsSharedPagesAndPlacesThatWereOverwritten) {
  on_reference_and_backends([&](Workbench& bench) {
    const kernel::KeyValueCache cache = empty_cache(bench, 3, 1);
    const auto fill = [&](const Values& places, const Values& values) {
      const int64_t tokens = std::ssize(places);
      bench.launch(kernel::FillCache{bench.filled(tokens, 1, 0), bench.matrix(tokens, 1, values),
                                     bench.indices(places), 1, cache});
    };
    fill({30, 31, 0}, {1, 2, 100});
    fill({32, 0}, {9, 3});
    const View output = bench.output(2, 1);
    bench.launch(kernel::CachedAttention{{.head_size = 1},
                                         bench.random(2, 1),
                                         cache,
                                         bench.matrix(2, 2, {1, 0, 1, 2}, DType::i32),
                                         bench.matrix(2, 2, {14, 17, 14, 17}, DType::i32),
                                         output});
    EXPECT_TRUE(near(bench.read(output), {2, 4}));
  });
}

}  // namespace
}  // namespace troupe::test
