#include <rapidcheck.h>

#include "core/error.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

TEST(TokenStore, GivesBackItsRowsThroughADescriptorAlone) {
  const Scratch scratch;
  EXPECT_TRUE(rc::check([&] {
    Rows rows;
    TokenStoreWriter writer(File::unnamed(scratch.path()));
    for (const Ids& ids : *rc::gen::arbitrary<std::vector<Ids>>()) {
      rows.push_back({ids, *rc::gen::container<Ids>(ids.size(), rc::gen::arbitrary<int32_t>())});
      writer.add(rows.back().ids, rows.back().labels);
    }
    const TokenStore store = std::move(writer).finish();
    RC_ASSERT(rows_of(TokenStore(File::duplicate(store.file().descriptor(), "copy"))) == rows);
    RC_ASSERT(std::filesystem::is_empty(scratch.path()));
  }));
}

TEST(TokenStore, NeverCountsTheFirstLabel) {
  const Scratch scratch;
  TokenStoreWriter writer(File::unnamed(scratch.path()));
  writer.add(Ids{1, 2, 3, 4}, Ids{1, ignored_label, 3, 4});
  const RowSize size = std::move(writer).finish().size(0);
  EXPECT_EQ(size.tokens, 4);
  EXPECT_EQ(size.targets, 2);
}

TEST(TokenStore, RejectsAnotherKindOfFile) {
  const Scratch scratch;
  for (const char* bytes : {"", "more bytes than a footer has"})
    EXPECT_THROW(TokenStore(File(scratch.write("other", bytes), File::Mode::read)), RunError);
}

}  // namespace
}  // namespace troupe::test
