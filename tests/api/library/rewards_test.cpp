// GRPO with an app's own reward functions.
#include "tests/api/library/app.hpp"

namespace troupe::test {
namespace {

TEST_F(App, ScoresCompletionsAndHearsTheirMetrics) {
  const auto rows = [&](const std::string& name, int first) {
    std::string lines;
    for (int number = first; number < first + 2; ++number)
      lines += Json{{"prompt", fmt::format("Count to {}", number)}, {"number", number}}.dump() + "\n";
    return scratch_.write(name, lines);
  };
  JobOptions options = from_file({{"objective", "grpo"},
                                  {"model_name_or_path", fixture("../../examples/alpaca_lora/model")},
                                  {"dataset_name", rows("prompts.jsonl", 1)},
                                  {"eval_dataset_name", rows("held.jsonl", 5)},
                                  {"num_generations", "2"},
                                  {"max_completion_length", "4"},
                                  {"max_steps", "2"},
                                  {"reward_weights", "2"}});
  options.settings.erase("max_length");
  std::set<int64_t> steps_seen;
  const auto by_number = [&](const Reward::Query& query) {
    steps_seen.insert(query.steps_done);
    std::vector<double> rewards;
    for (const Reward::Completion& completion : query.completions) {
      EXPECT_THAT(completion.ids.size(), testing::AllOf(testing::Ge(1), testing::Le(4)));
      rewards.push_back(Json::parse(completion.row).at("number"));
    }
    return rewards;
  };
  Job job(options, {{"number", by_number}});
  expect_success(job);
  EXPECT_EQ(steps_seen, (std::set<int64_t>{0, 1, 2}));
  const NamedValues metrics = events_.await<event::Step>().at(0).metrics;
  EXPECT_EQ(metrics.find("rewards/number/mean"), 1.5);
  EXPECT_EQ(metrics.find("reward"), 3);
  EXPECT_EQ(metrics.find("nothing"), std::nullopt);
  const NamedValues held_out = events_.await<event::Evaluation>().at(0).metrics;
  EXPECT_EQ(held_out.find("eval_reward"), 11);
  EXPECT_EQ(held_out.find("eval_rewards/number/mean"), 5.5);

  options.settings["output_dir"] = scratch_ / "failing";
  const auto too_few = [](const Reward::Query&) { return std::vector{1.0}; };
  const event::Ended ended = Job(options, {{"few", too_few}}).wait();
  EXPECT_EQ(ended.state, State::failed);
  EXPECT_THAT(ended.message, HasSubstr("few returned 1 rewards"));
  EXPECT_THAT(refusal_from([&] {
                Job(from_file(), {{"few", too_few}}).wait();
              }),
              HasSubstr("set it to grpo"));
}

}  // namespace
}  // namespace troupe::test
