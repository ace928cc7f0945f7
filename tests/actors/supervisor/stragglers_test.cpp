#include "actors/supervisor/stragglers.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "core/cpu/cpu_device.hpp"
#include "core/random.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using SlowBy = Stragglers::Cause;

// Ranks with unequal work and noisy clocks, whose pulses come at each beat.
class PacedJob {
 public:
  PacedJob(int64_t ranks, uint64_t seed) : stragglers(ranks), ranks_(ranks), key_(seed) {}

  // `is_slow` says which ranks take `factor` times as long. Returns the changes.
  std::vector<Stragglers::Change> run(int64_t seconds, const std::function<bool(int64_t)>& is_slow = {},
                                      SlowBy cause = SlowBy::kernels, double factor = 1) {
    std::vector<Stragglers::Change> changes;
    for (const int64_t end = beat_ + 2 * seconds; beat_ < end; ++beat_) {
      for (int64_t rank = 0; rank < ranks_; ++rank)
        stragglers.hear(rank, pace_of(rank, cause, is_slow && is_slow(rank) ? factor : 1));
      std::ranges::copy(stragglers.beat(), std::back_inserter(changes));
    }
    return changes;
  }

  Stragglers stragglers;
  double most_load = 1;  // Each rank has from 1 to this many times the tokens of the lightest.
  bool is_crowded = false;
  int64_t kernels_in_a_pulse = 8;

 private:
  Pace pace_of(int64_t rank, SlowBy cause, double factor) const {
    const RandomKey key = key_[0][rank][beat_];
    const double load = 1 + (most_load - 1) * key_[1][rank].uniform();
    Pace pace{.seconds = 0.5, .seconds_running = 0.3 * load / most_load};
    // On a crowded host every rank waits about as long, whatever its work.
    pace.seconds_queued = (is_crowded ? 0.4 : 0.01) * (0.9 + 0.2 * key[0].uniform());
    if (cause == SlowBy::stopped) pace.seconds_stopped = 0.5 * (1 - 1 / factor);
    if (cause == SlowBy::no_core)
      pace.seconds_queued += (factor - 1) * (pace.seconds_running + pace.seconds_queued);
    for (int64_t index = 0; index < kernels_in_a_pulse; ++index) {
      const RandomKey call = key[1][index];
      const int64_t kind = call[0].below(4);
      const double tokens = 100 * load * (1 + call[1].uniform());
      const double noise = call[2].below(20) == 0 ? 50 : 0.95 + 0.1 * call[3].uniform();
      const double seconds = 1e-6 * static_cast<double>(1 + kind) * (20 + tokens) * noise;
      pace.kernels.push_back({static_cast<uint32_t>(kind), static_cast<float>(tokens),
                              static_cast<float>(seconds * (cause == SlowBy::kernels ? factor : 1))});
    }
    return pace;
  }

  const int64_t ranks_;
  const RandomKey key_;
  int64_t beat_ = 0;
};

PacedJob any_paced_job(int64_t ranks) {
  PacedJob job(ranks, *rc::gen::arbitrary<uint64_t>());
  job.run(*rc::gen::inRange(0, 10));
  return job;
}

SlowBy any_cause() { return *rc::gen::element(SlowBy::kernels, SlowBy::stopped, SlowBy::no_core); }

TEST(Stragglers, NamesASlowRankOnceAndSaysWhenItHasRecovered) {
  EXPECT_TRUE(rc::check([] {
    const int64_t ranks = *rc::gen::inRange(2, 7);
    const int64_t slow = *rc::gen::inRange<int64_t>(0, ranks);
    const double factor = *rc::gen::element(1.5, 2.0, 10.0);
    const SlowBy cause = any_cause();
    const auto is_slow = [&](int64_t rank) { return rank == slow; };
    PacedJob job = any_paced_job(ranks);
    job.most_load = cause == SlowBy::no_core ? 1 : *rc::gen::element(1.0, 1.5);

    const std::vector<Stragglers::Change> named = job.run(25, is_slow, cause, factor);
    RC_ASSERT(named.size() == 1U);
    RC_ASSERT(named[0].rank == slow);
    RC_ASSERT(named[0].cause == cause);
    RC_ASSERT(std::abs(named[0].slowdown.value() / factor - 1) < 0.1);
    RC_ASSERT(job.run(20, is_slow, cause, factor).empty());
    for (int64_t rank = 0; rank < ranks; ++rank)
      RC_ASSERT(job.stragglers.slowdown(rank).has_value() == is_slow(rank));

    const std::vector<Stragglers::Change> recovered = job.run(20);
    RC_ASSERT(recovered.size() == 1U);
    RC_ASSERT(recovered[0].rank == slow);
    RC_ASSERT(!recovered[0].slowdown.has_value() && !job.stragglers.slowdown(slow).has_value());
  }));
}

// One call in twenty is interrupted, and then takes about as long as the slow rank's.
TEST(Stragglers, NamesAVerySlowRankThoughItsPeerIsInterrupted) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const std::vector<Stragglers::Change> named =
        PacedJob(2, seed).run(25, std::logical_not<>(), SlowBy::kernels, 40);
    ASSERT_EQ(named.size(), 1U) << seed;
    EXPECT_EQ(named[0].rank, 0);
    EXPECT_NEAR(named[0].slowdown.value(), 40, 4);
  }
}

TEST(Stragglers, NamesNoRankForHavingMoreWorkOrLess) {
  EXPECT_TRUE(rc::check([] {
    PacedJob job = any_paced_job(*rc::gen::inRange(1, 7));
    job.most_load = *rc::gen::element(1.0, 2.0, 8.0, 100.0);
    job.is_crowded = *rc::gen::arbitrary<bool>();
    RC_ASSERT(job.run(40).empty());
  }));
}

TEST(Stragglers, NamesNoRankForAHiccupOrWhenAllAreSlow) {
  EXPECT_TRUE(rc::check([] {
    PacedJob job = any_paced_job(*rc::gen::inRange(2, 5));
    const SlowBy cause = any_cause();
    for (int hiccup = 0; hiccup < 2; ++hiccup) {
      RC_ASSERT(job.run(*rc::gen::inRange(1, 11), std::logical_not<>(), cause, 100).empty());
      RC_ASSERT(job.run(20).empty());
    }
    RC_ASSERT(job.run(
                     30, [](int64_t) { return true; }, cause, 3)
                  .empty());
  }));
}

TEST(Stragglers, NamesEveryRankOfASlowHost) {
  PacedJob job(32, 1);
  const auto on_second_host = [](int64_t rank) { return rank / 8 == 1; };
  const std::vector<Stragglers::Change> named = job.run(30, on_second_host, SlowBy::kernels, 1.5);
  EXPECT_EQ(named.size(), 8);
  for (const Stragglers::Change& change : named) EXPECT_TRUE(on_second_host(change.rank));
}

TEST(Stragglers, NeitherAnIdleSpellNorAShortGoodOneIsARecovery) {
  PacedJob job(3, 1);
  const auto is_first = std::logical_not<>();
  ASSERT_EQ(job.run(25, is_first, SlowBy::kernels, 2).size(), 1);
  EXPECT_TRUE(job.run(10).empty());
  EXPECT_TRUE(job.run(25, is_first, SlowBy::kernels, 2).empty());
  job.kernels_in_a_pulse = 0;
  EXPECT_TRUE(job.run(60).empty());
  EXPECT_NEAR(job.stragglers.slowdown(0).value_or(0), 2, 0.2);
}

TEST(Stragglers, ItsLinesNameTheHostAndTheDevice) {
  const RankStatus status{.rank = 5, .device = "GPU-7", .host = "node3"};
  EXPECT_TRUE(mentions(Stragglers::Change{5, 1.52, SlowBy::no_core}.text(status),
                       {"rank 5", "node3", "GPU-7", "1.5 times slower", "core"}));
  EXPECT_TRUE(mentions(Stragglers::Change{5}.text(status), {"rank 5", "node3", "GPU-7", "recovered"}));
}

TEST(Stragglers, TheCpuTimesMatmulsWhoseKindLeavesOutTheTokens) {
  KernelWatch watch;
  CpuDevice device({.watch = &watch});
  const Buffer memory = device.allocate(Memory::device, DType::f32, 192, "a test");
  const View all = memory.view().reshaped(24, 8);
  const View weight = all.row_range({8, 16});
  const std::unique_ptr<Stream> stream = device.make_stream("compute");
  CpuKernels kernels;
  for (const int64_t tokens : {3, 5}) {
    const View input = all.row_range({0, tokens});
    const View output = all.row_range({16, 16 + tokens});
    kernels.launch(*stream, kernel::Matmul{.a = input, .b = weight, .c = output});
    kernels.launch(*stream, kernel::Add{input, output});
    kernels.launch(*stream, kernel::Matmul{.a = input, .transpose_a = true, .b = output, .c = weight});
  }
  stream->synchronize();
  const std::vector<KernelTime> times = watch.take_times();
  ASSERT_EQ(times.size(), 4);
  EXPECT_NE(times[0].kind, times[1].kind);
  for (size_t index = 0; index < times.size(); ++index) {
    EXPECT_EQ(times[index].kind, times[index % 2].kind);
    EXPECT_EQ(times[index].work, index < 2 ? 3 : 5);
    EXPECT_GT(times[index].seconds, 0);
  }
}

}  // namespace
}  // namespace troupe::test
