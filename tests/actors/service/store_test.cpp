#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "actors/service/store/job_store.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::service {
namespace {

class Store : public testing::Test {
 protected:
  std::vector<int64_t> steps_of(const std::string& kind) const {
    std::vector<int64_t> steps;
    for (const Database::Row& row : Database(path_, Database::Mode::read)
                                        .run("SELECT step FROM events WHERE kind = ? ORDER BY seq", {kind}))
      steps.push_back(row.integer(0));
    return steps;
  }

  test::Scratch scratch_;
  const std::filesystem::path path_ = scratch_ / "jobs.db";
};

// A service left this file with one job that had succeeded, one that was running and one that was paused.
TEST_F(Store, OpensADatabaseOfSchemaVersion1) {
  copy_file(test::fixture("service/schema-1.db"), path_);
  JobStore store(path_, {});
  const JobRecord done = store.find(1).value();
  EXPECT_EQ(done.state, JobState::succeeded);
  EXPECT_EQ(done.progress.step, 2);
  EXPECT_EQ(Json::parse(done.resume_state.result).at("steps"), 2);
  EXPECT_EQ(store.unfinished().size(), 2);
  EXPECT_EQ(store.find(2).value().state, JobState::running);
  EXPECT_EQ(store.find(2).value().progress.ranks.size(), 1);
  EXPECT_EQ(store.find(3).value().state, JobState::paused);
  EXPECT_EQ(store.find_submission(std::nullopt, "third").value().job_id, 3);
  EXPECT_EQ(parse_settings(store.settings_of(1)).max_steps, 2);
  EXPECT_EQ(store.add({}, {}, "").id, 4);
}

TEST_F(Store, RefusesANewerOrAForeignDatabase) {
  Database(path_, Database::Mode::write).script("CREATE TABLE other (x)");
  EXPECT_TRUE(test::refuses([&] { const JobStore store(path_, {}); }, {"another program's"}));
  Database(path_, Database::Mode::write).script("PRAGMA user_version = 2");
  EXPECT_TRUE(test::refuses([&] { const JobStore store(path_, {}); }, {"schema version 2", "newer troupe"}));
}

TEST_F(Store, ForgetsTheJobsThatFinishedFirstAndNeverReusesAnId) {
  JobStore store(path_, {.finished_jobs = 2});
  std::vector<JobRecord> jobs;
  for (const char* name : {"a", "b", "c", "d"}) jobs.push_back(store.add({.request_id = name}, {}, ""));
  for (const int index : {3, 0, 1}) {
    jobs[index].state = JobState::cancelled;
    jobs[index].finished_at = (index + 1) % 4;
    store.save(jobs[index], {});
  }
  EXPECT_TRUE(store.find(1) && store.find(2) && store.find(3));
  EXPECT_FALSE(store.find(4) || store.find_submission(std::nullopt, "d"));
  EXPECT_EQ(steps_of("state").size(), 3);
  EXPECT_EQ(store.add({}, {}, "").id, 5);
}

TEST_F(Store, KeepsTheNewestLinesAndTheWholeSpanOfACurve) {
  JobStore store(path_, {.events_of_a_kind = 100});
  const JobRecord job = store.add({.state = JobState::running}, {}, "");
  for (int64_t step = 1; step <= 2000; ++step)
    store.save(job, {{"step", 0, step, "{}"}, {"log", 0, step, "{}"}}, JobStore::Sync::the_latest);
  const std::vector<int64_t> lines = steps_of("log");
  EXPECT_LE(lines.size(), 100);
  EXPECT_EQ(lines.front(), 2001 - std::ssize(lines));
  const std::vector<int64_t> curve = steps_of("step");
  EXPECT_LE(curve.size(), 100);
  EXPECT_EQ(curve.front(), 1);
  EXPECT_EQ(curve[curve.size() - 50], 1951);
  for (size_t point = 1; point < curve.size(); ++point) EXPECT_LE(curve[point] - curve[point - 1], 128);

  store.save(job, {{.kind = JobEvent::rewind, .step = 1990}});
  EXPECT_EQ(steps_of("step").back(), 1990);
  EXPECT_EQ(steps_of("log").back(), 2000);
}

}  // namespace
}  // namespace troupe::service
