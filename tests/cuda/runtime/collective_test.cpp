// Every collective of an NCCL group, against plain sums.
#include <fmt/core.h>

#include "tests/cuda/runtime/ranks.hpp"

namespace troupe::test {
namespace {

// Small whole numbers, whose sums are exact in every type.
Numbers terms_of(int64_t rank, Range range) {
  Numbers terms;
  for (int64_t index = range.begin; index < range.end; ++index)
    terms.push_back(static_cast<double>((index * 7 + rank * 11) % 53 - 20));
  return terms;
}

Numbers sums_of(int64_t ranks, Range range) {
  Numbers sums(range.size());
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Numbers terms = terms_of(rank, range);
    std::transform(sums.begin(), sums.end(), terms.begin(), sums.begin(), std::plus<>());
  }
  return sums;
}

Numbers poison(int64_t size) {
  Numbers numbers(size, 99);
  return numbers;
}

struct Case {
  TestRank& rank;
  Link world;
  DType dtype;
  Partition parts;

  Range all() const { return {0, parts.total}; }
  Range own() const { return parts[rank.index]; }
};

// Sizes that split evenly, unevenly, with empty parts, and over several of the stand-in's rounds.
void for_each_case(int ranks, const std::function<void(const Case&)>& check) {
  standin::reset({.seed = static_cast<uint64_t>(ranks)});
  run_ranks(ranks, [&](TestRank& rank) {
    const Link world = rank.connect_world();
    const auto run = [&](DType dtype, int64_t total, int64_t grain) {
      SCOPED_TRACE(fmt::format("{} {} in grains of {}", total, name_of(dtype), grain));
      check({rank, world, dtype, {total, ranks, grain}});
    };
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16, DType::i32}) {
      for (const int64_t total : {0, 1, 24, 37}) run(dtype, total, 1);
      run(dtype, 12, 8);
    }
    for (const int64_t total : {72'000, 140'003}) run(DType::f64, total, 1);
  });
}

class NcclCollectives : public OnStandin, public testing::WithParamInterface<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, NcclCollectives, testing::Values(2, 3, 4), testing::PrintToStringParamName());

TEST_P(NcclCollectives, AllReduce) {
  for_each_case(GetParam(), [](const Case& test) {
    const View whole = test.rank.put(terms_of(test.rank.index, test.all()), test.dtype);
    test.world.enqueue(Collective::all_reduce(whole));
    EXPECT_EQ(test.rank.get(test.world.stream, whole), sums_of(test.rank.size, test.all()));
  });
}

TEST_P(NcclCollectives, Broadcast) {
  for_each_case(GetParam(), [](const Case& test) {
    const View whole = test.rank.put(terms_of(test.rank.index, test.all()), test.dtype);
    test.world.enqueue(Collective::broadcast(whole));
    EXPECT_EQ(test.rank.get(test.world.stream, whole), terms_of(0, test.all()));
  });
}

TEST_P(NcclCollectives, AllGather) {
  for_each_case(GetParam(), [](const Case& test) {
    Numbers expected;
    for (int64_t member = 0; member < test.rank.size; ++member)
      for (const double term : terms_of(member, test.parts[member])) expected.push_back(term);
    for (const bool in_place : {false, true}) {
      const View whole = test.rank.put(poison(test.parts.total), test.dtype);
      View part = test.rank.put(terms_of(test.rank.index, test.own()), test.dtype);
      if (in_place) {
        test.world.stream.copy(part, whole.elements(test.own()));
        part = whole.elements(test.own());
      }
      test.world.enqueue(Collective::all_gather(part, whole, test.parts));
      EXPECT_EQ(test.rank.get(test.world.stream, whole), expected) << in_place;
    }
  });
}

TEST_P(NcclCollectives, ReduceScatter) {
  for_each_case(GetParam(), [](const Case& test) {
    for (const bool in_place : {false, true}) {
      const Numbers terms = terms_of(test.rank.index, test.all());
      const View whole = test.rank.put(terms, test.dtype);
      const View part =
          in_place ? whole.elements(test.own()) : test.rank.put(poison(test.own().size()), test.dtype);
      test.world.enqueue(Collective::reduce_scatter(whole, part, test.parts));
      EXPECT_EQ(test.rank.get(test.world.stream, part), sums_of(test.rank.size, test.own())) << in_place;
      if (!in_place) {
        EXPECT_EQ(test.rank.get(test.world.stream, whole), terms);
      }
    }
  });
}

}  // namespace
}  // namespace troupe::test
