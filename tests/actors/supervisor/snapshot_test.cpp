#include <gtest/gtest.h>
#include <spdlog/logger.h>
#include <unistd.h>

#include <random>

#include "actors/supervisor/machines/snapshot_link.hpp"
#include "actors/supervisor/snapshot_keeper.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {
namespace {

// A keeper on a clock of the test's, whose ranks and machines answer when they are told to.
class Snapshots : public testing::Test {
 protected:
  void begin(int64_t attempt, std::vector<int64_t> machines, const std::vector<std::string>& hosts) {
    std::map<int64_t, machines::Offer> offers;
    for (const int64_t machine : machines) offers[machine].hardware.host = hosts.at(machine);
    ranks_ = std::ssize(machines);
    keeper_.begin_attempt({.attempt = attempt, .machines = std::move(machines), .takes_snapshots = true},
                          offers);
  }

  void pass(double seconds) {
    now_ +=
        std::chrono::duration_cast<SnapshotKeeper::Clock::duration>(std::chrono::duration<double>(seconds));
  }

  SaveId step_until_ordered() {
    for (ordered_.reset(); !ordered_; pass(step_seconds))
      keeper_.note_step({.step = ++step_, .seconds = step_seconds});
    return *ordered_;
  }

  void take(const SaveId& save, double seconds = 0.001, const std::string& last_error = "") {
    keeper_.hear(control::Saving{save}, History(schedule_, ranks_, false), {});
    for (int64_t rank = 0; rank < ranks_; ++rank)
      keeper_.hear(control::Saved{save, {{.writer = rank}}, rank + 1 == ranks_ ? last_error : "", seconds});
  }

  void copy_all(const std::string& error = "") {
    for (const auto& [machine, order] : std::exchange(copies_, {}))
      keeper_.hear(machine,
                   machines::SnapshotMoved{order.place.attempt, order.number, order.writers[0], error});
  }

  static constexpr double step_seconds = 0.1;
  const StepSchedule schedule_{settings_of({{"max_steps", "1000000"}, {"save_steps", "7"}}),
                               {.train_rows = 8}};
  spdlog::logger log_{"test"};
  SnapshotKeeper::Clock::time_point now_;
  int64_t step_ = 0;
  int64_t ranks_ = 0;
  std::optional<SaveId> ordered_;
  std::vector<std::pair<int64_t, machines::CopySnapshot>> copies_;
  SnapshotKeeper keeper_{schedule_,
                         1,
                         0,
                         [this](int64_t machine, const machines::Order& order) {
                           if (const auto* take = std::get_if<machines::TakeSnapshot>(&order))
                             ordered_ = take->save;
                           if (const auto* copy = std::get_if<machines::CopySnapshot>(&order))
                             copies_.emplace_back(machine, *copy);
                         },
                         log_,
                         [this] { return now_; }};
};

TEST_F(Snapshots, TakeAFiftiethOfTheTimeAndNeverOverwriteTheLastWholeOne) {
  std::mt19937 random(1);
  begin(0, {0, 0}, {"a"});
  for (int count = 0; count < 100; ++count) {
    const int64_t before = step_;
    const std::optional<int64_t> kept =
        keeper_.newest() != nullptr ? std::optional(keeper_.newest()->step) : std::nullopt;
    const SaveId save = step_until_ordered();
    EXPECT_GT(save.step, step_ + 2);
    EXPECT_FALSE(schedule_.saves_after(save.step));
    EXPECT_TRUE(!kept || save.buffer() != keeper_.newest()->place.buffer);
    EXPECT_GE(static_cast<double>(step_ - before) * step_seconds, count == 0 ? 1 : 50 * 0.2);
    const bool is_declined = count > 0 && random() % 3 == 0;
    take(save, 0.2, is_declined ? std::string(control::TakeSnapshot::too_late) : "");
    EXPECT_EQ(keeper_.newest()->step, is_declined ? kept : save.step);
    EXPECT_EQ(keeper_.newest()->pieces.size(), 2);
  }
}

TEST_F(Snapshots, OneThatWasGivenUpIsNotTakenForTheLast) {
  begin(0, {0, 0}, {"a"});
  const SaveId given_up = step_until_ordered();
  keeper_.suspend();
  const SaveId last{given_up.step, false, keeper_.begin_next()};
  take(given_up);
  EXPECT_EQ(keeper_.newest(), nullptr);
  take(last);
  EXPECT_NE(keeper_.newest(), nullptr);
}

TEST_F(Snapshots, OutlastTheLossOfAnyHostButTheFirst) {
  std::mt19937 random(2);
  for (int attempt = 0; attempt < 50; ++attempt) {
    std::vector<std::string> hosts{"0"};
    std::vector<int64_t> machines{0};
    for (int64_t machine = 1, count = 2 + static_cast<int64_t>(random() % 7); machine < count; ++machine) {
      hosts.push_back(machine + 1 < count && random() % 2 == 0 ? hosts.back() : std::to_string(machine));
      machines.insert(machines.end(), 1 + random() % 2, machine);
    }
    keeper_.forget();
    begin(attempt, machines, hosts);
    take(step_until_ordered());
    ASSERT_EQ(keeper_.newest(), nullptr) << "it counts only once it is copied";
    copy_all();
    std::string lost = "0";
    while (lost == "0") lost = hosts[random() % hosts.size()];
    for (int64_t machine = 0; machine < std::ssize(hosts); ++machine) {
      if (hosts[machine] == lost) keeper_.note_lost(machine);
    }
    ASSERT_NE(keeper_.newest(), nullptr);
    const auto sources = keeper_.newest()->sources().value();
    for (const auto& [machine, writers] : sources) EXPECT_NE(hosts[machine], lost);
  }
}

TEST_F(Snapshots, OneThatCouldNotBeCopiedGoesWithItsMachine) {
  begin(0, {0, 1}, {"a", "b"});
  take(step_until_ordered());
  copy_all("no route");
  EXPECT_NE(keeper_.newest(), nullptr);
  keeper_.note_lost(1);
  EXPECT_EQ(keeper_.newest(), nullptr);
}

TEST(SnapshotLink, CopiesPartsOfAnySizeAndNamesOneThatIsGone) {
  const ChannelKeys keys{{1}, {2}};
  SnapshotStore theirs(1);
  SnapshotStore ours(1);
  const SnapshotServer server(theirs, "127.0.0.1", keys);
  std::mt19937 random(3);
  std::vector<std::string> parts{"", std::string((4 << 20) + 5, '\0')};
  for (char& byte : parts[1]) byte = static_cast<char>(random());
  for (const int64_t writer : {0, 1})
    theirs.part({3, 1}, writer)->write(0, parts[writer].data(), std::ssize(parts[writer]));

  fetch_snapshot({{3, 1}, 0, server.endpoint(), {0, 1}}, keys, ours, {});
  const Scratch folder;
  ours.write({3, 1}, {0, 1}, folder.path());
  EXPECT_TRUE(read_file(folder / "rank-00000.safetensors") == parts[0]);
  EXPECT_TRUE(read_file(folder / "rank-00001.safetensors") == parts[1]);

  const std::shared_ptr<const File> held = theirs.part({3, 1}, 1);
  theirs.drop_before(4);
  EXPECT_EQ(held->size(), 0);
  EXPECT_THROW(fetch_snapshot({{3, 1}, 0, server.endpoint(), {1}}, keys, ours, {}), RunError);
}

TEST(SnapshotStore, DeclinesWhatTheHostCannotSpare) {
  SnapshotStore store(1);
  ASSERT_EQ(::ftruncate(store.part({}, 0)->descriptor(), 1 << 20), 0);
  EXPECT_EQ(store.objection_to_filling({}), std::nullopt);
  ASSERT_EQ(::ftruncate(store.part({}, 1)->descriptor(), int64_t{1} << 50), 0);
  EXPECT_NE(store.objection_to_filling({}), std::nullopt);
}

}  // namespace
}  // namespace troupe::test
