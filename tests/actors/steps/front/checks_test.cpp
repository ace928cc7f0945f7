#include "actors/steps/front/checks.hpp"

#include <limits>

#include "tests/actors/steps/front/simulation.hpp"

namespace troupe::test::front {
namespace {

constexpr float endless_value = std::numeric_limits<float>::infinity();

steps::work::Score score_of(request::Pass pass) {
  return steps::front::checked_pass(std::move(pass), tiny_base(), {.datums = 3});
}

testing::AssertionResult refuses_pass(const request::Pass& pass,
                                      std::initializer_list<std::string_view> parts) {
  return refuses([&] { score_of(pass); }, parts);
}

testing::AssertionResult refuses_datum(const steps::Datum& datum,
                                       std::initializer_list<std::string_view> parts) {
  return refuses_pass({{datum_of({1}), datum}, "cross_entropy"}, parts);
}

testing::AssertionResult refuses_prompt(const request::Prompt& prompt,
                                        std::initializer_list<std::string_view> parts) {
  return refuses([&] { steps::front::checked_prompt(0, prompt, tiny_base(), {.stop_texts = 2}); }, parts);
}

TEST(FrontChecks, ABadDatumIsNamed) {
  EXPECT_TRUE(
      refuses_datum(datum_of({1, 100}), {"datum 1", "position 1 of the input", "id 100, but", "100 ids"}));
  EXPECT_TRUE(refuses_datum({{1}, {(1LL << 32) + 1}}, {"target_tokens", "4294967297"}));
  EXPECT_TRUE(refuses_datum(datum_of({-1}), {"id -1"}));
  EXPECT_TRUE(refuses_datum({}, {"no tokens"}));
  EXPECT_TRUE(refuses_datum(datum_of(std::vector<int64_t>(17)), {"17", "max_length of 16"}));
  EXPECT_TRUE(refuses_datum({{1, 2}, {1}}, {"target_tokens has 1", "2 tokens"}));
  EXPECT_TRUE(refuses_datum({{1}, {1}}, {"needs the input weights"}));
  EXPECT_TRUE(refuses_datum({{1}, {1}, {{"weights", {1, 1}}}}, {"weights has 2"}));
  EXPECT_TRUE(refuses_datum({{1}, {1}, {{"weights", {1}}, {"mask", {1}}}}, {"no input \"mask\""}));
  EXPECT_TRUE(refuses_datum(datum_of({1}, endless_value), {"weights is inf"}));
  EXPECT_TRUE(refuses_pass({{}, "cross_entropy"}, {"0 datums"}));
  EXPECT_TRUE(refuses_pass({std::vector(4, datum_of({1})), "cross_entropy"}, {"4 datums", "1 to 3"}));
}

TEST(FrontChecks, ALossTakesItsOwnInputsAndConfig) {
  const steps::Datum datum{{1, 2}, {2, 3}, {{"advantages", {0, -2}}, {"logprobs", {-endless_value, -1}}}};
  const steps::work::Score score = score_of({{datum}, "cispo", {{"clip_high_threshold", 4}}});
  EXPECT_EQ(score.loss, (TokenLoss{TokenLoss::Kind::cispo, 0.8, 4}));
  EXPECT_EQ(score.rows->at(0).earlier, (std::vector<float>{0, -1}));
  EXPECT_TRUE(refuses_pass({{datum}, "dro"}, {"\"dro\"", "cispo"}));
  EXPECT_TRUE(refuses_pass({{datum}, "ppo", {{"beta", 1}}}, {"\"beta\"", "clip_low_threshold"}));
  EXPECT_TRUE(refuses_pass({{datum}, "importance_sampling", {{"clip_low_threshold", 1}}}, {"takes none"}));
  EXPECT_TRUE(refuses_pass({{datum}, "ppo", {{"clip_high_threshold", 0.2}}}, {"0.8 exceeds", "0.2"}));
  EXPECT_TRUE(refuses_pass({{{{1}, {1}, {{"advantages", {1}}, {"logprobs", {-endless_value}}}}}, "ppo"},
                           {"logprobs is -inf"}));
}

TEST(FrontChecks, AnUpdateStaysInRange) {
  const std::vector<std::pair<AdamStep, const char*>> cases{{{.learning_rate = -1}, "learning_rate"},
                                                            {{.learning_rate = 1e39}, "learning_rate"},
                                                            {{.beta1 = 1}, "beta1"},
                                                            {{.beta2 = std::nan("")}, "beta2"},
                                                            {{.epsilon = 0}, "eps"},
                                                            {{.weight_decay = -1}, "weight_decay"},
                                                            {{.max_norm = endless_value}, "grad_clip_norm"}};
  for (const auto& one : cases)
    EXPECT_TRUE(refuses([&] { steps::front::check_update(one.first); }, {one.second}));
  EXPECT_NO_THROW(steps::front::check_update({0, 0, 0, 1e-30}));
}

TEST(FrontChecks, AModelMustSuitTheBase) {
  const Scratch folder;
  Simulation front(folder);
  for (const char* name : {"org/tiny", "org/tiny/", "/models/tiny"})
    EXPECT_EQ(text_of(front.open(request::NewAdapter{name, {8}})), "done");
  const std::vector<std::pair<request::NewAdapter, const char*>> cases{
      {{"org/large", {4}}, "holds \"org/tiny\""},
      {{"", {9}}, "1 to 8"},
      {{"", {4, false, false, false}}, "train nothing"},
      {{"", {4, false, false, true}}, "head alone"}};
  for (const auto& [adapter, part] : cases)
    EXPECT_TRUE(is_refused(front.open(adapter), Cause::bad_request, {part}));
  EXPECT_TRUE(
      is_refused(front.call(request::OpenSampler{front.session, 0, "", "org/large"}), Cause::bad_request));
  EXPECT_EQ(front.overview().clients.at(0).models.size(), 3);
}

TEST(FrontChecks, ABadPromptIsNamed) {
  EXPECT_TRUE(refuses_prompt({}, {"no tokens"}));
  EXPECT_TRUE(refuses_prompt({{100}}, {"the prompt", "id 100"}));
  EXPECT_TRUE(refuses_prompt({std::vector<int64_t>(16)}, {"16 tokens", "no room"}));
  EXPECT_TRUE(
      refuses_prompt({.tokens = {1, 2}, .max_tokens = 15}, {"is 15", "2 tokens", "room for 14", "16"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .samples = 1025}, {"num_samples", "1024"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .rule = {.temperature = -1}}, {"temperature"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .rule = {.top_k = -2}}, {"top_k"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .rule = {.top_p = 0}}, {"top_p"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .stop_ids = {100}}, {"of stop"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .stop_texts = {""}}, {"0 bytes"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .stop_texts = {"a", "b", "c"}}, {"3 strings"}));
  EXPECT_TRUE(refuses_prompt({.tokens = {1}, .scores_last = 1}, {"prompt_logprobs_last_n"}));
  steps::BaseFacts base = tiny_base();
  base.has_tokenizer = false;
  EXPECT_TRUE(
      refuses([&] { steps::front::checked_prompt(0, {.tokens = {1}, .stop_texts = {"a"}}, base, {}); },
              {"no tokenizer"}));
}

TEST(FrontChecks, ASampleGetsItsDefaultsAndItsPromptsScores) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model();
  const std::string sampler = front.open_sampler(front.save(model, "now", SaveKind::sampler_weights));
  const auto scores_of = [&](request::Prompt prompt) {
    prompt.scores_prompt = true;
    const auto samples = std::get<reply::Samples>(front.sample(sampler, std::move(prompt)));
    return fmt::format("{}", fmt::join(samples.prompt_log_probabilities, " "));
  };
  const request::Pass pass{{{{3, 4}, {4, 5}, {{"weights", {0, 0}}}}}, "cross_entropy"};
  const std::vector<float> want = std::get<reply::Scores>(front.use(model, pass)).log_probabilities.at(0);
  EXPECT_EQ(scores_of({{3}}), "nan");
  EXPECT_EQ(scores_of({{3, 4, 5}}), fmt::format("nan {} {}", want[0], want[1]));
  EXPECT_EQ(scores_of({.tokens = {3, 4, 5}, .rule = {.top_k = -1}, .stop_ids = {7}, .scores_last = 1}),
            fmt::format("nan nan {}", want[1]));
  EXPECT_EQ(front.ranks.last_sample.max_tokens, 13);
  EXPECT_EQ(front.ranks.last_sample.rule, SamplingRule{});
  EXPECT_EQ(front.ranks.last_sample.stop_ids, (std::vector<int32_t>{7, 2}));
}

}  // namespace
}  // namespace troupe::test::front
