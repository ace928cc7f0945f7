#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <set>

#include "io/data/batches/batch.hpp"
#include "io/data/batches/row_order.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;
using RowIndices = std::vector<int64_t>;

Ids contents(View column) { return {column.as<int32_t>(), column.as<int32_t>() + column.rows}; }
RowIndices contents(std::span<const int64_t> rows) { return {rows.begin(), rows.end()}; }

// Row i has i + 2 tokens.
RowOrder order_of(const Flags& flags, int rows) {
  TokenStoreWriter writer(File::unnamed(std::filesystem::temp_directory_path()));
  for (int row = 0; row < rows; ++row) writer.add(Ids(row + 2, 1), Ids(row + 2, 1));
  std::vector<TokenStore> stores;
  stores.push_back(std::move(writer).finish());
  return {settings_of(flags), std::move(stores)};
}

TEST(Batch, HoldsRowsWithoutPaddingAndShiftsLabelsWithinEach) {
  TokenStoreWriter writer(File::unnamed(std::filesystem::temp_directory_path()));
  writer.add(Ids{10, 11, 12}, Ids{10, ignored_label, 12});
  writer.add(Ids{20, 21}, Ids{20, 21});
  const TokenStore store = std::move(writer).finish();
  const BatchLayout layout({9, 4, 5});
  Ids memory(layout.elements());
  const View block = View::vector(memory.data(), DType::i32, layout.elements());
  layout.fill(block, {.round = 3}, store, RowIndices{1, 0});

  const BatchHeader header = BatchLayout::header_of(block);
  EXPECT_EQ(header.shape, (BatchShape{5, 2, 2, 3}));
  const BatchViews batch = layout.views(block, header.shape);
  EXPECT_EQ(contents(batch.ids), (Ids{20, 21, 10, 11, 12}));
  EXPECT_EQ(contents(batch.positions), (Ids{0, 1, 0, 1, 2}));
  EXPECT_EQ(contents(batch.offsets), (Ids{0, 2, 5}));
  EXPECT_EQ(contents(batch.target_tokens), (Ids{0, 3}));
  EXPECT_EQ(contents(batch.labels), (Ids{21, 12}));

  EXPECT_EQ(BatchLayout::checksum_of(block), header.checksum);
  batch.labels.as<int32_t>()[1] ^= 1;
  EXPECT_NE(BatchLayout::checksum_of(block), header.checksum);
}

TEST(RowOrder, ShufflesAsTransformersDoes) {
  RowOrder order = order_of({}, 10);
  EXPECT_EQ(contents(order.train_rows(0)), (RowIndices{2, 6, 1, 8, 4, 5, 0, 9, 3, 7}));
  EXPECT_EQ(contents(order.train_rows(1)), seeded_permutation(10, 43));
  EXPECT_EQ(contents(order_of({{"train_sampling_strategy", "sequential"}}, 3).train_rows(1)),
            (RowIndices{0, 1, 2}));
}

TEST(RowOrder, HoldsOutTheSameRowsForTheSameSeedAndNeverTrainsOnThem) {
  RowOrder order = order_of({{"eval_split", "0.25"}}, 30);
  EXPECT_EQ(order.eval_rows().size(), 8);
  EXPECT_EQ(contents(order.eval_rows()), contents(order_of({{"eval_split", "0.25"}}, 30).eval_rows()));
  EXPECT_NE(contents(order.eval_rows()),
            contents(order_of({{"eval_split", "0.25"}, {"seed", "1"}}, 30).eval_rows()));
  std::set<int64_t> all(order.eval_rows().begin(), order.eval_rows().end());
  for (const int64_t row : order.train_rows(0)) EXPECT_TRUE(all.insert(row).second);
  EXPECT_EQ(all.size(), 30);
  EXPECT_TRUE(refuses([] { order_of({{"eval_split", "0.9"}}, 3); }, {"eval_split", "all 3"}));
}

TEST(RowOrder, SizesBatchesByWhatTheRunWillMeet) {
  const auto capacity = [](const char* steps) {
    const Flags flags{{"per_device_train_batch_size", "2"}, {"max_steps", steps}};
    const Settings settings = settings_of(flags);
    return order_of(flags, 10).train_capacity(StepSchedule(settings, Mesh(settings), 10, 0));
  };
  EXPECT_EQ(capacity("1"), (BatchShape{12, 2, 10, 8}));            // Rows 2 and 6.
  EXPECT_EQ(capacity("2000000000"), (BatchShape{21, 2, 19, 11}));  // The two longest.
}

TEST(Packing, PutsEachRowInTheFullestPackThatTakesIt) {
  // Rows of 2 to 8 tokens.
  RowOrder order =
      order_of({{"packing", "true"}, {"max_length", "11"}, {"train_sampling_strategy", "sequential"}}, 7);
  ASSERT_EQ(order.train_row_count(), 4);
  EXPECT_EQ(order.documents_at(0, {0, order.train_row_count()}), (RowIndices{6, 1, 5, 2, 4, 3, 0}));
  EXPECT_EQ(order.capacity_in_any_order(2), (BatchShape{22, 4, 18, 8}));
}

TEST(RowOrder, TakesAnEvalSplitFromOneOnAsACountOfRows) {
  EXPECT_EQ(order_of({{"eval_split", "7"}}, 30).eval_rows().size(), 7);
  EXPECT_TRUE(refuses([] { order_of({{"eval_split", "30"}}, 30); }, {"eval_split", "all 30"}));
}

// The example in the documentation of TRL's pack_dataset. The second row's labels are masked.
TEST(Packing, CutsRowsAsTrlDoes) {
  const auto packs_by = [](const char* strategy) {
    TokenStoreWriter writer(File::unnamed(std::filesystem::temp_directory_path()));
    for (const Ids& ids : {Ids{1, 2, 3, 4, 5}, Ids{6, 7}, Ids{8, 9, 10}, Ids{11}})
      writer.add(ids, ids[0] == 6 ? Ids(2, ignored_label) : ids);
    std::vector<TokenStore> stores;
    stores.push_back(std::move(writer).finish());
    RowOrder order(settings_of({{"packing", "true"},
                                {"packing_strategy", strategy},
                                {"max_length", "4"},
                                {"train_sampling_strategy", "sequential"}}),
                   std::move(stores));
    std::string text;
    for (int64_t pack = 0; pack < order.train_row_count(); ++pack) {
      for (const int64_t document : order.documents_at(0, {pack, pack + 1})) {
        const RowSize size = order.train_store().size(document);
        Ids ids(size.tokens);
        Ids labels(size.tokens);
        order.train_store().read(document, ids, labels);
        EXPECT_EQ(labels, ids[0] == 6 ? Ids(2, ignored_label) : ids);
        EXPECT_EQ(size.targets, count_targets(labels));
        text += fmt::format("({})", fmt::join(ids, " "));
      }
      text += '|';
    }
    EXPECT_EQ(order.whole_rows_at(0, {0, 3}), (RowIndices{0, 1, 2, 3}));
    return text;
  };
  EXPECT_EQ(packs_by("bfd_split"), "(1 2 3 4)|(8 9 10)(5)|(6 7)(11)|");
  EXPECT_EQ(packs_by("wrapped"), "(1 2 3 4)|(5)(6 7)(8)|(9 10)(11)|");
}

TEST(Packing, CutsHeldOutRowsThatWereKeptWhole) {
  const RowOrder order = order_of(
      {{"packing", "true"}, {"packing_strategy", "wrapped"}, {"max_length", "3"}, {"eval_split", "0.5"}}, 20);
  EXPECT_EQ(order.eval_rows().size(), 10);
  EXPECT_EQ(shape_of(order.eval_store(), order.eval_rows()).longest, 3);
}

TEST(Packing, KeepsEveryTrainingRowOnceAndNoPackTooLong) {
  EXPECT_TRUE(rc::check([] {
    const int rows = *rc::gen::inRange(2, 1300);
    const int64_t length = rows + *rc::gen::inRange(1, 3000);
    RowOrder order =
        order_of({{"packing", "true"}, {"max_length", std::to_string(length)}, {"eval_split", "0.1"}}, rows);
    RowIndices all = order.documents_at(0, {0, order.train_row_count()});
    all.insert(all.end(), order.eval_rows().begin(), order.eval_rows().end());
    RC_ASSERT(std::ssize(all) == rows && std::ssize(std::set(all.begin(), all.end())) == rows);
    RC_ASSERT(order.capacity_in_any_order(1).tokens <= length);
  }));
}

}  // namespace
}  // namespace troupe::test
