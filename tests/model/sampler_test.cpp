#include "model/sampling/sampler.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "core/error.hpp"
#include "model/sampling/draw_tokens.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t page = SamplerSize::page_size;
constexpr int32_t stop_id = 0;

uint32_t folded(uint32_t state, int32_t id) { return RandomKey(state)[id].bits(); }

// A model whose next token depends on every earlier one, on its noise and on its rotary frequencies.
int32_t next_id(uint32_t state, RandomKey noise, bool is_long) {
  return static_cast<int32_t>(noise[state][is_long ? 1 : 0].below(40));
}

// Runs passes as the ranks would, on a cache and on states that hold the ids themselves.
class SimulatedRanks {
 public:
  SimulatedRanks(SamplerSize size, int64_t ranks, int64_t rope_switch)
      : size_(size),
        rope_switch_(rope_switch),
        caches_(ranks, Ids(size.pages * page)),
        states_(ranks, std::vector<uint32_t>(size.slots)) {}

  std::vector<double> run(const GivenBatches& pass) {
    const bool is_long = rope_switch_ > 0 && pass.totals().longest > rope_switch_;
    std::vector<double> results;
    for (size_t rank = 0; rank < caches_.size(); ++rank) {
      const BatchShape shape = pass.shape_of(static_cast<int64_t>(rank));
      EXPECT_EQ(size_.capacity().widened(shape), size_.capacity());
      for (const Document& document : pass.turns.at(rank)) fill(document, rank, is_long);
      for (const Document& document : pass.turns[rank]) {
        results.resize(results.size() + result_width);
        const uint32_t state = step(document, rank);
        if (document.targets.empty()) {
          prefilled += std::ssize(document.ids);
        } else {
          EXPECT_EQ(state, state_from_cache(document, rank, is_long));
          results[results.size() - result_width + drawn_id] =
              next_id(state, document.key[document.first_position], is_long);
        }
      }
    }
    return results;
  }

  int64_t prefilled = 0;

 private:
  int32_t& cached(const Document& document, size_t rank, int64_t position) {
    const int64_t place = document.cache.first + position;
    return caches_[rank].at(document.cache.pages.at(place / page) * page + place % page);
  }

  // A key is of use only with the frequencies that turned it.
  void fill(const Document& document, size_t rank, bool is_long) {
    EXPECT_LE(std::ssize(document.cache.pages), size_.pages_in_sequence());
    for (int64_t i = 0; i < std::ssize(document.ids); ++i)
      cached(document, rank, document.first_position + i) = is_long ? ~document.ids[i] : document.ids[i];
  }

  uint32_t step(const Document& document, size_t rank) {
    uint32_t state = document.cache.from_slot < 0 ? 0 : states_[rank].at(document.cache.from_slot);
    for (const int32_t id : document.ids) state = folded(state, id);
    return states_[rank].at(document.cache.to_slot) = state;
  }

  uint32_t state_from_cache(const Document& document, size_t rank, bool is_long) {
    uint32_t state = 0;
    for (int64_t position = 0; position <= document.first_position; ++position)
      state = folded(state, is_long ? ~cached(document, rank, position) : cached(document, rank, position));
    return state;
  }

  const SamplerSize size_;
  const int64_t rope_switch_;
  std::vector<Ids> caches_;
  std::vector<std::vector<uint32_t>> states_;
};

Ids written_alone(const Sampler::Prompt& prompt, RandomKey noise, int64_t rope_switch) {
  uint32_t state = 0;
  for (const int32_t id : prompt.ids) state = folded(state, id);
  Ids ids;
  while (std::ssize(ids) < prompt.max_new_tokens && (ids.empty() || ids.back() != stop_id)) {
    const int64_t length = std::ssize(prompt.ids) + std::ssize(ids);
    state = folded(
        state, ids.emplace_back(next_id(state, noise[length - 1], rope_switch > 0 && length > rope_switch)));
  }
  return ids;
}

std::map<int64_t, Ids> drain(Sampler& sampler, SimulatedRanks& ranks,
                             std::span<const Sampler::Prompt> prompts) {
  std::map<int64_t, Ids> written;
  while (!prompts.empty() || !sampler.is_idle()) {
    for (; !prompts.empty() && sampler.wants_prompts(); prompts = prompts.subspan(1)) sampler.add(prompts[0]);
    sampler.take(ranks.run(sampler.next_pass()),
                 [&](int64_t place, const Completion& completion, bool is_whole) {
                   if (!is_whole) return;
                   EXPECT_EQ(completion.is_cut, completion.ids.back() != stop_id);
                   EXPECT_TRUE(written.emplace(place, completion.ids).second);
                 });
  }
  return written;
}

TEST(Sampler, WhateverItsRoomEachSequenceIsWhatItWouldBeAlone) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomKey key(seed);
    SamplerSize size{.sequences = 1 + key[0].below(9), .longest = 90, .prefill = 88 + key[1].below(100)};
    size.pages = size.pages_in_sequence() + key[2].below(3) * key[3].below(20);
    size.slots = size.sequences + key[4].below(4);
    const int64_t ranks = 1 + key[5].below(3);
    const int64_t rope_switch = key[6].below(2) * 33;
    std::vector<Sampler::Prompt> prompts;
    std::map<int64_t, Ids> expected;
    for (int64_t index = 0; index < 8; ++index) {
      const RandomKey own = key[7][index];
      Sampler::Prompt& prompt = prompts.emplace_back(
          Sampler::Prompt{Ids(1 + own[0].below(2) * own[1].below(50)),
                          Range{0, 1 + own[2].below(6)}.shifted(std::ssize(expected)), 1 + own[3].below(40)});
      for (size_t i = 0; i < prompt.ids.size(); ++i)
        prompt.ids[i] = static_cast<int32_t>(own[4][i].below(40));
      for (int64_t place = prompt.places.begin; place < prompt.places.end; ++place)
        expected[place] = written_alone(prompt, key[place], rope_switch);
    }
    Sampler sampler(size, ranks, rope_switch, {stop_id}, key);
    SimulatedRanks simulated(size, ranks, rope_switch);
    ASSERT_EQ(drain(sampler, simulated, prompts), expected) << seed;
  }
}

TEST(Sampler, APromptIsComputedOnceAndRanksShareThePrompts) {
  const SamplerSize size{.sequences = 8, .longest = 60, .prefill = 100, .pages = 40, .slots = 10};
  std::vector<Sampler::Prompt> prompts;
  prompts.reserve(4);
  for (int32_t index = 0; index < 4; ++index)
    prompts.push_back({Ids(30, index), Range{index, index + 1}.scaled(4), 30});
  Sampler sampler(size, 2, 0, {stop_id}, RandomKey(1));
  for (const Sampler::Prompt& prompt : prompts) sampler.add(prompt);
  const GivenBatches first = Sampler(sampler).next_pass();
  EXPECT_EQ(first.shape_of(0).decoded, 8);
  EXPECT_EQ(first.shape_of(1).decoded, 8);
  SimulatedRanks ranks(size, 2, 0);
  EXPECT_EQ(drain(sampler, ranks, {}).size(), 16);
  EXPECT_EQ(ranks.prefilled, 4 * 29);
}

TEST(Sampler, ANewSequenceStartsAsSoonAsAnotherEnds) {
  Sampler sampler({.sequences = 2, .longest = 20, .prefill = 20, .pages = 8, .slots = 2}, 1, 0, {},
                  RandomKey(1));
  for (const int64_t place : {0, 1, 2}) sampler.add({{7}, {place, place + 1}, place == 0 ? 1 : 9});
  const std::vector<double> results(2 * result_width);
  sampler.next_pass();
  sampler.take(results, [](int64_t, const Completion&, bool) {});
  const GivenBatches second = sampler.next_pass();
  ASSERT_EQ(second.turns[0].size(), 2);
  EXPECT_EQ(second.turns[0][0].first_position, 1);
  EXPECT_EQ(second.turns[0][1].first_position, 0);
  EXPECT_THROW(sampler.take(std::vector<double>(results.size(), NAN), {}), Divergence);
}

}  // namespace
}  // namespace troupe::test
