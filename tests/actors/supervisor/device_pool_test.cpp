#include "actors/supervisor/device_pool.hpp"

#include <gtest/gtest.h>

#include <random>

namespace troupe::test {
namespace {

using Ids = std::vector<std::string>;

machines::Hardware with_gpus(const Ids& ids, int64_t room) {
  machines::Hardware hardware{.host = "host", .room = room, .host_memory = 1200};
  for (const std::string& id : ids)
    hardware.gpus.push_back({.capability = 90, .id = id, .free_memory = id == "a" ? 60 : 100});
  return hardware;
}

DevicePool pool_of(const std::vector<Ids>& ids, int64_t room) {
  DevicePool pool;
  for (int64_t machine = 0; machine < std::ssize(ids); ++machine)
    pool.offer(machine, with_gpus(ids[machine], room));
  return pool;
}

TEST(DevicePool, DealsGpusByIdentityWhicheverMachinesSeeThem) {
  const auto assign = [](const std::vector<Ids>& ids, int64_t room) {
    machines::StartRanks start;
    DevicePool::assign(pool_of(ids, room).places(), start);
    return std::pair(start.gpus, start.gpus_shared);
  };
  using Assigned = std::pair<std::vector<int>, bool>;
  EXPECT_EQ(assign({{"a", "b"}, {"c", "d"}}, 2), Assigned({0, 1, 0, 1}, false));
  EXPECT_EQ(assign({{"a", "b"}, {"a", "b"}}, 1), Assigned({0, 1}, false));
  EXPECT_EQ(assign({{"a"}, {"b"}}, 1), Assigned({0, 0}, false));
  EXPECT_EQ(assign({{"a", "b"}}, 3), Assigned({0, 1, 0}, true));
  EXPECT_EQ(assign({{"", "b", "", "d"}}, 3), Assigned({1, 3, 1}, true));
  EXPECT_EQ(assign({{}, {}}, 2), Assigned({}, false));
}

TEST(DevicePool, NeverUsesADeviceThatIsLeftOutNorCrowdsTheRest) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t room = 1 + static_cast<int64_t>(random() % 5);
    std::vector<Ids> ids(1 + random() % 3);
    const size_t gpus = random() % 5;
    for (size_t machine = 0; machine < ids.size(); ++machine) {
      for (size_t gpu = 0; gpu < gpus; ++gpu) ids[machine].push_back(fmt::format("{}-{}", machine, gpu));
    }
    DevicePool pool = pool_of(ids, room);
    std::vector<Place> places = pool.places();
    ASSERT_EQ(std::ssize(places), room * std::ssize(ids));
    const int64_t most = gpus == 0 ? 1 : ceil_div(room, static_cast<int64_t>(gpus));
    for (std::vector<Place> gone; !places.empty();) {
      const Place& next = gone.emplace_back(places[random() % places.size()]);
      const int64_t foreseen = pool.count_without(next);
      pool.leave_out(next);
      places = pool.places();
      ASSERT_EQ(std::ssize(places), foreseen);
      ASSERT_TRUE(std::ranges::is_sorted(places, {}, &Place::machine));
      for (const Place& place : places) {
        ASSERT_EQ(std::ranges::count(gone, place), 0);
        ASSERT_LE(std::ranges::count(places, place), most);
      }
    }
  }
}

TEST(DevicePool, RemembersAGpuButNotACpuSlotOfAMachineThatComesBack) {
  for (const Ids& ids : {Ids{"a", "b"}, Ids{}}) {
    DevicePool pool = pool_of({ids}, 2);
    pool.leave_out(pool.places()[0]);
    pool.withdraw(0);
    EXPECT_TRUE(pool.places().empty());
    pool.offer(0, with_gpus(ids, 2));
    EXPECT_EQ(pool.places().size(), ids.empty() ? 2 : 1);
    pool.forget_failures();
    EXPECT_EQ(pool.places().size(), 2);
  }
}

TEST(DevicePool, TheLimitIsThatOfTheFullestDeviceInUse) {
  DevicePool pool = pool_of({{"b", "a"}, {"c", "d"}}, 2);
  const std::vector<Place> places = pool.places();
  EXPECT_EQ(pool.limit_for(places).device, 60);
  EXPECT_EQ(pool.limit_for(places).host, 600);
  EXPECT_EQ(pool.limit_for(std::span(places).first(1)).device, 100);
  EXPECT_EQ(pool.limit_for(std::span(places).first(1)).host, 1200);
}

}  // namespace
}  // namespace troupe::test
