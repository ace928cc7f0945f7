#include "io/data/batches/row_order.hpp"

#include <gtest/gtest.h>

#include "io/data/batches/numpy_order.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {
namespace {

using Places = std::vector<int64_t>;

RowOrder order_of(const std::string& objective, int64_t rows) {
  TokenStoreWriter writer(File::in_memory("rows"));
  for (int64_t row = 0; row < rows; ++row) writer.add(std::array{1, 2}, std::array{ignored_label, 2});
  std::vector<TokenStore> stores;
  stores.push_back(std::move(writer).finish());
  return {settings_of({{"objective", objective}}), std::move(stores)};
}

TEST(RowOrder, ShufflesAsNumPyDoes) {
  EXPECT_EQ(numpy_permutation(5, 0), (Places{2, 4, 3, 0, 1}));
  const Places large = numpy_permutation(70, 4'000'000'000);
  EXPECT_EQ(Places(large.begin(), large.begin() + 8), (Places{40, 56, 6, 52, 67, 27, 51, 48}));
}

TEST(RowOrder, KtoShufflesOnceAndTakesNeighboursWithinABatch) {
  RowOrder order = order_of("kto", 12);
  const Places expected{0, 7, 6, 9, 11, 3, 5, 2, 4, 10, 1, 8};
  for (const int64_t epoch : {0, 1}) EXPECT_EQ(order.documents_at(epoch, {0, 12}), expected);
  Places neighbours;
  for (const int64_t row : expected) neighbours.push_back(order.neighbour_of(row, false, 5));
  EXPECT_EQ(neighbours, (Places{11, 0, 7, 6, 9, 10, 3, 5, 2, 4, 8, 1}));
}

// The figures are those of three calls of torch.randperm(6) on one generator with the seed 42.
TEST(RowOrder, GrpoHasOneGeneratorForAllEpochsInWhateverOrderTheyAreAskedFor) {
  const std::vector<Places> expected{{0, 3, 2, 4, 1, 5}, {5, 1, 2, 4, 0, 3}, {4, 5, 0, 3, 1, 2}};
  RowOrder order = order_of("grpo", 6);
  for (const int64_t epoch : {2, 0, 1, 2, 1})
    EXPECT_EQ(order.documents_at(epoch, {0, 6}), expected[epoch]) << epoch;
}

}  // namespace
}  // namespace troupe::test
