#include <gtest/gtest.h>

#include "actors/service/hardware.hpp"

namespace troupe::test {
namespace {

TEST(Gpus, AreDealtByIdentityWhicheverMachinesSeeThem) {
  const auto deal = [](const std::vector<std::vector<std::string>>& ids, int64_t ranks) {
    const machines::StartRanks start = deal_gpus(ids, ranks);
    return std::pair(start.gpus, start.gpus_shared);
  };
  using Dealt = std::pair<std::vector<int>, bool>;
  EXPECT_EQ(deal({{"a", "b"}, {"c", "d"}}, 2), Dealt({0, 1, 0, 1}, false));
  EXPECT_EQ(deal({{"a", "b"}, {"a", "b"}}, 1), Dealt({0, 1}, false));
  EXPECT_EQ(deal({{"a"}, {"b"}}, 1), Dealt({0, 0}, false));
  EXPECT_EQ(deal({{"a", "b"}}, 3), Dealt({0, 1, 0}, true));
  EXPECT_EQ(deal({{}, {}}, 2), Dealt({}, false));
}

TEST(Gpus, NcclKeepsToLoopbackOnlyOnOneHost) {
  EXPECT_EQ(nccl_environment({}, {}, 0).get("NCCL_SOCKET_IFNAME"), "lo");
  EXPECT_EQ(nccl_environment({}, {.main_address = "192.0.2.1"}, 0).get("NCCL_SOCKET_IFNAME"), std::nullopt);
}

}  // namespace
}  // namespace troupe::test
