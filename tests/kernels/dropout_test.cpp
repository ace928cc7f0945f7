// The random bits behind dropout, and Blend. Attention's dropout is tested with attention.
#include <cmath>

#include "kernels/random_bits.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

struct Place {
  int32_t key = 0;
  uint32_t site = 0;
  int64_t head = 0;
  int64_t column = 0;
};

bool is_dropped(const Place& place, float rate) {
  return kernel::Dropout(rate).drops(kernel::random_bits(place.key, place.site, place.head)[place.column]);
}

// An event must happen as often as its chance says, within five standard deviations, over a grid of places
// that are as alike as can be: every coordinate counts from 0.
testing::AssertionResult happens_with_chance(double chance, const std::function<bool(const Place&)>& event) {
  constexpr int places = 1 << 17;
  double count = 0;
  for (int i = 0; i < places; ++i)
    count += event({i >> 11, static_cast<uint32_t>(i >> 9 & 3), i >> 7 & 3, i & 127}) ? 1 : 0;
  const double expected = places * chance;
  if (std::abs(count - expected) <= 5 * std::sqrt(expected * (1 - chance)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << count << " times, where " << expected << " were expected";
}

// MurmurHash3's results for empty input under these two seeds.
static_assert(kernel::RandomBits::scramble(1) == 0x514e28b7);
static_assert(kernel::RandomBits::scramble(0xffffffff) == 0x81f16f39);

TEST(RandomBits, DropAtTheRate) {
  for (const float rate : {0.0F, 0.001F, 0.1F, 0.5F, 0.9F, std::nextafter(1.0F, 0.0F)})
    EXPECT_TRUE(happens_with_chance(rate, [&](const Place& place) { return is_dropped(place, rate); }))
        << rate;
}

void expect_independent(const std::function<Place(Place)>& partner) {
  for (const float rate : {0.1F, 0.5F}) {
    EXPECT_TRUE(happens_with_chance(rate * rate, [&](const Place& place) {
      return is_dropped(place, rate) && is_dropped(partner(place), rate);
    })) << rate;
  }
}

TEST(RandomBits, AreIndependentAlongEveryCoordinate) {
  for (const int step : {1, 2, 3, 16, 64, 768, 1 << 16}) {
    for (const Place by :
         {Place{.key = step}, {.site = static_cast<uint32_t>(step)}, {.head = step}, {.column = step}}) {
      SCOPED_TRACE(testing::Message() << by.key << ' ' << by.site << ' ' << by.head << ' ' << by.column);
      expect_independent([&](Place at) {
        return Place{at.key + by.key, at.site + by.site, at.head + by.head, at.column + by.column};
      });
    }
  }
}

// A hash of the coordinates' sum would fail this.
TEST(RandomBits, DoNotTradeOneCoordinateForAnother) {
  expect_independent([](Place at) { return Place{at.key + 1, at.site - 1, at.head, at.column}; });
  expect_independent([](Place at) { return Place{at.key + 1, at.site, at.head, at.column - 1}; });
  expect_independent([](Place at) { return Place{at.key, at.site + 1, at.head - 1, at.column}; });
  expect_independent([](Place at) { return Place{at.key, at.site, at.head + 1, at.column - 1}; });
}

TEST(RandomBits, AreIndependentForKeysThatDifferInOneBit) {
  for (int bit = 0; bit < 32; ++bit) {
    SCOPED_TRACE(bit);
    // The grid's own bits move out of the way, so that no pair is counted twice.
    const auto key_of = [&](const Place& at) { return static_cast<uint32_t>(at.key) << (bit < 16 ? 16 : 0); };
    EXPECT_TRUE(happens_with_chance(0.25, [&](const Place& at) {
      const auto drops = [&](uint32_t key) {
        return is_dropped({static_cast<int32_t>(key), at.site, at.head, at.column}, 0.5F);
      };
      return drops(key_of(at)) && drops(key_of(at) ^ 1U << bit);
    }));
  }
}

// If rows dropped more or less evenly than coins do, their counts would not have the binomial's variance.
TEST(RandomBits, VaryFromRowToRowAsCoinsDo) {
  constexpr int rows = 2000;
  constexpr int width = 768;
  constexpr float rate = 0.1F;
  double squares = 0;
  for (int32_t key = 0; key < rows; ++key) {
    double excess = -width * double{rate};
    for (int column = 0; column < width; ++column) excess += is_dropped({key, 0, 0, column}, rate) ? 1 : 0;
    squares += excess * excess;
  }
  EXPECT_NEAR(squares / rows / (width * rate * (1 - rate)), 1, 5 * std::sqrt(2.0 / rows));
}

enum class Sum { none, apart, into_input, into_addend };

Case blend(int64_t tokens, int64_t width, float rate, int64_t first_column, Sum sum) {
  return [=](Workbench& bench) {
    kernel::Blend call{.input = bench.random(tokens, width),
                       .noise = bench.noise(tokens, rate),
                       .first_column = first_column,
                       .addend = sum == Sum::none ? View{} : bench.random(tokens, width),
                       .output = bench.output(tokens, width)};
    if (sum == Sum::into_input) call.output = call.input;
    if (sum == Sum::into_addend) call.output = call.addend;
    bench.launch(call);
  };
}

TEST(Blend, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(blend(301, 177, 0.1F, 100003, Sum::into_addend)));
  EXPECT_TRUE(matches_in_every_type(blend(301, 64, 0, 0, Sum::into_input)));
  EXPECT_TRUE(always_matches_reference([] {
    return blend(any(0, 9), any(0, 70), static_cast<float>(any(0, 9)) / 10, any(0, 99),
                 static_cast<Sum>(any(0, 3)));
  }));
}

TEST(Blend, SpreadsAnInputOverRunsAndAddsRunsUp) {
  EXPECT_TRUE(always_matches_reference([]() -> Case {
    return [tokens = any(0, 9), width = any(1, 40), runs = any(1, 3),
            rate = static_cast<float>(any(0, 5)) / 10](Workbench& bench) {
      const kernel::Noise noise = bench.noise(tokens, rate);
      bench.launch(
          kernel::Blend{bench.random(tokens, width), noise, 7, {}, bench.output(tokens, runs * width)});
      const View sum = bench.random(tokens, width);
      bench.launch(kernel::Blend{bench.random(tokens, runs * width), noise, 7, sum, sum});
    };
  }));
}

TEST(Blend, DropsEachRunAsItsOwnSiteWould) {
  on_reference_and_backends([](Workbench& bench) {
    const kernel::Blend all{bench.random(9, 21), bench.noise(9, 0.5F), 3, {}, bench.output(9, 63)};
    bench.launch(all);
    for (int64_t run = 0; run < 3; ++run) {
      kernel::Blend one = all;
      one.noise.site += run;
      one.output = bench.output(9, 21);
      bench.launch(one);
      EXPECT_EQ(bench.read(one.output), bench.read(all.output.col_range(Range{run, run + 1}.scaled(21))));
    }
  });
}

TEST(Blend, GivesZeroOrTheBoostedInputAtTheRate) {
  on_reference_and_backends([](Workbench& bench) {
    const View values = bench.filled(100, 100, 3);
    bench.launch(kernel::Blend{.input = values, .noise = bench.noise(100, 0.75F), .output = values});
    const Values output = bench.read(values);
    const auto zeros = std::count(output.begin(), output.end(), 0);
    EXPECT_EQ(zeros + std::count(output.begin(), output.end(), 12), 10000);
    EXPECT_NEAR(zeros, 7500, 5 * std::sqrt(10000 * 0.75 * 0.25));
  });
}

TEST(Blend, GivesPartsTheBitsOfTheWhole) {
  const Case run = [](Workbench& bench) {
    const kernel::Blend whole{bench.random(9, 77), bench.noise(9, 0.5F), 0, bench.random(9, 77),
                              bench.output(9, 77)};
    bench.launch(whole);
    const View output = bench.output(9, 77);
    for (const Range rows : {Range{0, 4}, {4, 9}}) {
      for (const Range cols : {Range{0, 1}, {1, 38}, {38, 77}}) {
        kernel::Blend part = whole;
        part.output = output;
        for (View* view : {&part.input, &part.addend, &part.output})
          *view = view->row_range(rows).col_range(cols);
        part.noise.keys = whole.noise.keys.row_range(rows);
        part.first_column = cols.begin;
        bench.launch(part);
      }
    }
    EXPECT_EQ(bench.read(output), bench.read(whole.output));
  };
  for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
}

TEST(Blend, KeepsWhatIsNotFiniteUnlessItIsDropped) {
  for (const double poison : {not_a_number, infinity}) {
    EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
      bench.launch(kernel::Blend{.input = bench.filled(2, 19, poison),
                                 .noise = bench.noise(2, 0.5F),
                                 .output = bench.output(2, 19)});
    }));
  }
}

}  // namespace
}  // namespace troupe::test
