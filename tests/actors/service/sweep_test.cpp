// Submitting a grid of jobs, and ranking jobs.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>

#include "actors/service/requests/ranking.hpp"
#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

class Sweep : public Served {
 protected:
  Json sweep(const std::string& grid, const Flags& more = {}) {
    return reply_to("submit",
                    {{"request_id", "sweep"}, {"job", job("out", more)}, {"grid", Json::parse(grid)}});
  }
};

TEST_F(Sweep, IsQueuedWholeOrNotAtAll) {
  serve({{"max_queued", "5"}});
  std::vector<int> seeds(101);
  std::iota(seeds.begin(), seeds.end(), 0);
  for (const auto& [grid, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"seed": [1, 2], "num_processes": [1, 3]})",
            "the one with seed 1, num_processes 3 is refused"},
           {R"({"lerning_rate": [1]})", "learning_rate"},
           {R"({"seed": [1, 1]})", "each value once"},
           {R"({"seed": []})", "one or more values"},
           {R"({"output_dir": ["a", "b"]})", "cannot vary output_dir"},
           {R"({"seed": [1, 2, 3], "max_steps": [1, 2]})", "max_queued is 5"},
           {fmt::format(R"({{"seed": [{}]}})", fmt::join(seeds, ",")), "a sweep may have 100"}}) {
    EXPECT_TRUE(mentions(sweep(grid).dump(), {words})) << grid;
  }
  submit("out/2-seed-2", endless_ | Flags{{"num_processes", "2"}});
  EXPECT_TRUE(mentions(sweep(R"({"seed": [1, 2]})").dump(),
                       {"conflict", "no job of the sweep was queued, since the one with seed 2 is refused"}));
  EXPECT_EQ(code_in(sweep(R"({"seed": [3, 4, 5, 6, 7]})")), "busy");
  EXPECT_EQ(ask("list")["jobs"].size(), 1);

  const std::string odd = R"({"lora_r": [4], "pad_token": ["../..", "a  \u00e9$"]})";
  const Flags traced{{"trace", root_ / "trace.json"}};
  const Json first = sweep(odd, traced);
  EXPECT_EQ(first["job_ids"], Json::parse("[2, 3]"));
  EXPECT_TRUE(mentions(first["warnings"].dump(), {"no effect", "lora_r"}));
  EXPECT_EQ(status(2)["output_dir"], (root_ / "out/1-lora_r-4_pad_token").string());
  EXPECT_EQ(status(3)["output_dir"], (root_ / "out/2-lora_r-4_pad_token-a").string());
  EXPECT_EQ(status(3)["settings"]["trace"], (root_ / "trace-2.json").string());
  EXPECT_EQ(sweep(odd, traced)["job_ids"], first["job_ids"]);
  EXPECT_EQ(code_in(sweep(R"({"lora_r": [4]})", traced)), "conflict");
}

TEST_F(Sweep, ClassifiersAreRankedByTheirOwnMetric) {
  serve();
  const Flags classifier = holding_out(fixture_job("bert"), scratch_) |
                           Flags{{"metric_for_best_model", "accuracy"}, {"max_steps", "30"}};
  ASSERT_EQ(code_in(sweep(R"({"learning_rate": [0, 0.003]})", classifier)), "ok");
  await_state(1, "succeeded");
  const Json learned = await_state(2, "succeeded");
  const Json last = logged(learned["output_dir"].get<std::string>(), "eval_f1").back();
  for (const char* name : {"eval_loss", "eval_accuracy", "eval_f1"}) {
    EXPECT_EQ(learned[name], last[name]);
    EXPECT_EQ(learned["result"][name], last[name]);
  }
  ASSERT_GT(learned["eval_accuracy"], status(1)["eval_accuracy"]);
  const Json ranking = ask("compare", {{"job_ids", Json::array({1})}})["rankings"].at(0);
  EXPECT_EQ(ranking["metric"], "eval_accuracy");
  EXPECT_EQ(ranking["best"], 2);
  EXPECT_EQ(ranking["jobs"].at(0)["settings"], Json::parse(R"({"learning_rate": "0.003"})"));
}

TEST_F(Sweep, RegressionIsRankedByItsLeastError) {
  serve();
  const Flags scorer = holding_out(fixture_job("bert"), scratch_) | Flags{{"problem_type", "regression"},
                                                                          {"ignore_mismatched_sizes", "true"},
                                                                          {"metric_for_best_model", "mae"},
                                                                          {"max_steps", "10"}};
  ASSERT_EQ(code_in(sweep(R"({"learning_rate": [0, 0.003]})", scorer)), "ok");
  await_state(1, "succeeded");
  const Json learned = await_state(2, "succeeded");
  const Json last = logged(learned["output_dir"].get<std::string>(), "eval_mae").back();
  for (const char* name : {"eval_mse", "eval_mae", "eval_pearson"}) EXPECT_EQ(learned[name], last[name]);
  ASSERT_LT(learned["eval_mae"], status(1)["eval_mae"]);
  EXPECT_EQ(ask("compare", {{"job_ids", Json::array({1})}})["rankings"].at(0)["best"], 2);
}

TEST(Ranking, KeepsMetricsAndHeldOutRowsApartAndCrownsOnlyASavedModel) {
  using service::JobState;
  std::map<int64_t, service::JobRecord> jobs;
  std::map<int64_t, Flags> settings;
  const auto add = [&](JobState state, const service::Criterion& criterion, double loss,
                       const Flags& flags = {}) {
    const int64_t id = std::ssize(jobs) + 1;
    jobs[id] = {
        .id = id, .state = state, .progress = {.scores = {1, loss, loss / 10}, .criterion = criterion}};
    settings[id] = flags | Flags{{"output_dir", std::to_string(id)}};
  };
  const service::Criterion by_loss{"a"};
  const service::Criterion by_accuracy{"a", "eval_accuracy", true};
  const std::string long_text(5000, 'x');
  add(JobState::succeeded, by_loss, 3, {{"learning_rate", "0.00005"}, {"chat_template", long_text + "1"}});
  add(JobState::succeeded, by_loss, 2, {{"packing", "False"}, {"chat_template", long_text + "2"}});
  add(JobState::running, by_loss, 1, {{"seed", "7"}});
  add(JobState::cancelled, by_loss, 0.5);
  add(JobState::succeeded, {"b"}, 0.1);
  add(JobState::succeeded, {}, 0.1);
  add(JobState::succeeded, by_accuracy, 4);
  add(JobState::succeeded, by_accuracy, 5);

  const Json rankings = service::rank_jobs(jobs, [&](int64_t id) { return given(settings[id]); });
  std::vector<std::vector<int64_t>> orders;
  for (const Json& ranking : rankings) {
    orders.emplace_back();
    for (const Json& entry : ranking["jobs"]) orders.back().push_back(entry["job_id"].get<int64_t>());
  }
  ASSERT_EQ(orders, (std::vector<std::vector<int64_t>>{{8, 7}, {3, 2, 1}}));
  EXPECT_EQ(rankings[1]["best"], 2);
  const Json& entries = rankings[1]["jobs"];
  EXPECT_EQ(entries[0]["settings"], Json::parse(R"({"chat_template": null, "seed": "7"})"));
  EXPECT_EQ(entries[1]["settings"]["seed"], "42");
  EXPECT_NE(entries[1]["settings"], entries[2]["settings"]);
  EXPECT_LT(rankings.dump().size(), long_text.size());
}

}  // namespace
}  // namespace troupe::test
