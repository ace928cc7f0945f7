// What the service keeps of the objectives' metrics, and how it ranks by them.
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "actors/service/requests/ranking.hpp"
#include "tests/support/flags.hpp"

namespace troupe::service {
namespace {

TEST(JobRecord, KeepsItsMetricsEvenIfOneIsNotFinite) {
  JobRecord job;
  job.progress.metrics = {{"reward", 0.5}, {"kl", NAN}, {"job_id", 7}};
  job.progress.scores.metrics = metrics_from({{"reward", 0.25}, {"completions/mean_length", 9}});
  const Json view = JobRecord::from(job.stored()).view();
  EXPECT_EQ(view, job.view());
  EXPECT_EQ(view["metrics"], (Json{{"job_id", 7}, {"kl", nullptr}, {"reward", 0.5}}));
  EXPECT_EQ(view["eval_reward"], 0.25);
  EXPECT_EQ(view["eval_metrics"], (Json{{"eval_completions/mean_length", 9}}));

  for (int name = 0; name < 1000; ++name) job.progress.metrics[std::to_string(name)] = name;
  EXPECT_EQ(job.view()["metrics"].size(), 200);
}

TEST(Criterion, SuitsTheObjectiveAndKeepsOtherRewardsApart) {
  const auto criterion = [](const test::Flags& flags) {
    return criterion_of(test::settings_of(flags), "rows");
  };
  EXPECT_EQ(criterion({}), (Criterion{"rows", "eval_loss", false}));
  EXPECT_EQ(criterion({{"objective", "dpo"}}).metric, "eval_rewards/accuracies");
  EXPECT_EQ(criterion({{"objective", "dpo"}}), criterion({{"objective", "dpo"}, {"beta", "0.5"}}));
  EXPECT_EQ(criterion({{"objective", "dpo"}, {"metric_for_best_model", "loss"}}).metric, "eval_loss");
  EXPECT_NE(criterion({{"objective", "reward"}}), criterion({{"objective", "kto"}}));
  const Criterion first = criterion({{"objective", "grpo"}, {"reward_funcs", "mine.first"}});
  EXPECT_EQ(first.metric, "eval_reward");
  EXPECT_TRUE(first.greater_is_better);
  EXPECT_NE(first, criterion({{"objective", "grpo"}, {"reward_funcs", "mine.second"}}));
}

TEST(Ranking, ShowsTheObjectivesOwnDefaults) {
  const std::vector<test::Flags> flags{{{"objective", "dpo"}},
                                       {{"objective", "dpo"}, {"learning_rate", "5e-5"}, {"beta", "0.1"}}};
  std::map<int64_t, JobRecord> jobs;
  for (const int64_t id : {0, 1}) {
    jobs[id] = {.id = id, .state = JobState::succeeded};
    jobs[id].progress.criterion = criterion_of(test::settings_of(flags[id]), "rows");
    jobs[id].progress.scores.metrics.preference_accuracy = id == 0 ? 0.5 : 0.75;
  }
  const Json ranking = rank_jobs(jobs, [&](int64_t id) { return test::given(flags[id]); }).at(0);
  EXPECT_EQ(ranking["best"], 1);
  EXPECT_EQ(ranking["jobs"][1]["eval_rewards/accuracies"], 0.5);
  EXPECT_EQ(ranking["jobs"][1]["settings"], (Json{{"learning_rate", "1e-06"}}));
}

}  // namespace
}  // namespace troupe::service
