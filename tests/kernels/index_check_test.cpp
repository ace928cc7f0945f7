#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::IndexFault;

// This part has the indices from 2 to 5, of ten.
constexpr Range own_ids{2, 6};
constexpr int32_t limit = 10;

using Launch = void (*)(Workbench&, View indices, kernel::IndexCheck);

void gather(Workbench& bench, View indices, kernel::IndexCheck check) {
  bench.launch(kernel::GatherRows{bench.random(own_ids.size(), 5), own_ids.begin, indices,
                                  bench.output(indices.rows, 5), check});
}

void summarise(Workbench& bench, View labels, kernel::IndexCheck check) {
  bench.launch(kernel::LogitStatistics{bench.random(labels.rows, own_ids.size()), own_ids.begin, labels,
                                       bench.output(labels.rows, kernel::logit_statistics_width, DType::f32),
                                       check});
}

// Launches each kernel that checks once for each list, and shows `expect` the fault that it leaves.
void after_lists(const std::vector<Values>& lists, const std::function<void(IndexFault)>& expect) {
  for (const Launch launch : {gather, summarise}) {
    on_reference_and_backends([&](Workbench& bench) {
      IndexFault* fault = bench.object(IndexFault{});
      for (const Values& list : lists) launch(bench, bench.indices(list), {limit, fault});
      expect(bench.read_object(fault));
    });
  }
}

TEST(IndexCheck, PassesTheIndicesOfOtherParts) {
  after_lists({{0, 3, 9}, {}}, [](IndexFault fault) {
    EXPECT_EQ(fault.found | fault.position | fault.index | fault.limit, 0);
  });
}

TEST(IndexCheck, NotesAnIndexOnEitherSideAndKeepsItThroughLaterKernels) {
  for (const int32_t bad : {-1, limit, INT32_MIN, INT32_MAX}) {
    after_lists({{3, 0, static_cast<double>(bad), 4}, {77}, {3}}, [&](IndexFault fault) {
      EXPECT_NE(fault.found, 0);
      EXPECT_EQ(fault.position, 2);
      EXPECT_EQ(fault.index, bad);
      EXPECT_EQ(fault.limit, limit);
    });
  }
}

TEST(IndexCheck, NeverMixesTwoFaults) {
  Values list;
  for (int position = 0; position < 300; ++position) list.push_back(limit + position);
  after_lists({list}, [](IndexFault fault) {
    EXPECT_NE(fault.found, 0);
    EXPECT_EQ(fault.index, limit + fault.position);
  });
}

TEST(IndexCheck, LetsTheKernelTakeABadIndexForAnotherParts) {
  for (const Launch launch : {gather, summarise}) {
    EXPECT_TRUE(matches_in_every_type([&](Workbench& bench) {
      const View indices = bench.indices({3, INT32_MIN, -1, limit, 5, INT32_MAX, 8});
      launch(bench, indices, {limit, bench.object(IndexFault{})});
      launch(bench, indices, {});
    }));
  }
}

}  // namespace
}  // namespace troupe::test
