#include <numeric>

#include "tests/actors/steps/front/simulation.hpp"

namespace troupe::test::front {
namespace {

What random_request(RandomKey key, int64_t number) {
  const std::vector<int64_t> tokens{key[1].below(90), key[2].below(90), key[3].below(90)};
  request::Pass forward = pass_of(tokens);
  forward.backward = false;
  switch (key.below(20)) {
    case 0: return pass_of({1, 100});
    case 1: return request::Flawed{"an image"};
    case 2: return pass_of(tokens, FakeRanks::overflowing_weight);
    case 3: return request::Save{SaveKind::weights, "latest", true};
    case 4: return request::Save{.kind = SaveKind::sampler_weights, .sampler_number = number};
    case 5: return forward;
    default: return key[4].below(2) == 0 ? What(AdamStep{}) : pass_of(tokens);
  }
}

// The results of some requests, and of what then follows from their saves and samplers.
std::vector<std::string> outcome_of(Simulation& front, const std::string& model,
                                    const std::map<int64_t, std::string>& futures) {
  std::vector<std::string> texts;
  std::string state;
  for (const auto& [number, future] : futures) {
    const reply::Result result = front.result_of(future);
    texts.push_back(text_of(result));
    const auto* saved = std::get_if<reply::Saved>(&result);
    if (saved == nullptr) continue;
    if (saved->sampler.empty()) {
      state = saved->path;
    } else {
      texts.push_back(
          text_of(front.sample(saved->sampler, {.tokens = {4, 5}, .seed = 3, .scores_prompt = true})));
    }
  }
  texts.push_back(text_of(front.run(request::UseModel{model, std::ssize(futures) + 1, AdamStep{}})));
  if (!state.empty()) texts.push_back(front.train(front.load(state)));
  return texts;
}

void compare_with_orderly_run(uint64_t seed) {
  constexpr int64_t count = 30;
  const RandomKey key(seed);
  const auto request_of = [&](const std::string& model, int64_t number) {
    return request::UseModel{model, number, random_request(key[0][number], number)};
  };
  const Scratch folder;
  std::map<int64_t, std::string> futures;
  Simulation orderly(folder);
  const std::string first = orderly.open_model();
  for (int64_t number = 1; number <= count; ++number)
    orderly.result_of(futures[number] = orderly.future_of(request_of(first, number)));
  const std::vector<std::string> want = outcome_of(orderly, first, futures);

  const Limits limits{
      .work_in_flight = 1 + key[1].below(8), .snapshot_tokens = key[2].below(4000), .attempts = 1000};
  Simulation front(folder, limits, tiny_base(), seed);
  front.before_step = [&, turn = 0]() mutable {
    if (key[3][++turn].below(60) == 0) front.ranks.end();
  };
  const std::string model = front.open_model();
  std::vector<int64_t> order(2 * count);
  std::iota(order.begin(), order.end(), 0);
  const int64_t reach = 1 + key[4].below(2 * count);
  std::ranges::sort(order, {}, [&](int64_t place) { return place + key[5][place].below(reach); });
  futures.clear();
  for (const int64_t place : order) {
    const int64_t number = 1 + place / 2;
    const std::string future = front.future_of(request_of(model, number));
    ASSERT_EQ(futures.emplace(number, future).first->second, future);
  }
  ASSERT_EQ(outcome_of(front, model, futures), want);

  front.call(request::FinishSession{front.session});
  front.pass_time(10min);  // For a snapshot that the ranks were still to write.
  EXPECT_EQ(front.ranks.open_adapters(), 0);
  EXPECT_EQ(front.scratch_files(), 0);
}

TEST(FrontRecovery, ShuffledRepeatedAndLostRequestsEqualTheOrderlyRun) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    compare_with_orderly_run(seed);
  }
}

// The passes that it takes to answer one more after the ranks have ended.
int64_t passes_to_recover(Simulation& front, const std::string& model) {
  front.settle();
  front.ranks.end();
  const int64_t before = front.ranks.passes;
  front.train(model);
  return front.ranks.passes - before;
}

TEST(FrontRecovery, AnIdleModelIsRebuiltAtItsNextRequest) {
  const Scratch folder;
  Simulation front(folder);
  const std::string idle = front.open_model(), busy = front.open_model();
  ASSERT_EQ(front.train(idle), front.train(busy));
  const std::string want = front.train(busy);
  front.ranks.end();
  front.train(busy);
  EXPECT_EQ(front.ranks.open_adapters(), 1);
  EXPECT_EQ(front.train(idle), want);
}

TEST(FrontRecovery, SnapshotsAndSavedStatesShortenTheJournal) {
  const Scratch folder;
  Simulation front(folder, {.snapshot_tokens = 2000});
  const std::string model = front.open_model();
  for (int step = 0; step < 42; ++step) front.train(model);
  EXPECT_EQ(passes_to_recover(front, model), 3);  // A snapshot follows each fourth step.
  const std::string path = front.save(model, "state");
  front.call(request::DeleteSave{path});
  EXPECT_EQ(passes_to_recover(front, model), 1);
}

TEST(FrontRecovery, AMinuteOfWorkLeadsToASnapshot) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model();
  front.pass_time(100s);
  front.train(model);
  EXPECT_EQ(passes_to_recover(front, model), 2);
  front.ranks.is_paused = true;
  front.future_of(request::UseModel{model, 5, pass_of({1})});
  front.pass_time(61s);
  front.ranks.is_paused = false;
  front.use(model, pass_of({1}));  // A repeat, which waits for the result.
  front.use(model, AdamStep{});
  EXPECT_EQ(passes_to_recover(front, model), 1);
}

TEST(FrontRecovery, ARequestThatKeepsEndingTheRanksFailsItsModelAlone) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model(), unsaved = front.open_model(), other = front.open_model();
  const std::string want = front.train(model);
  front.save(model, "older");
  const std::string path = front.save(model, "newer");
  front.save(model, "adapter", SaveKind::external_weights);
  const request::Pass fatal = pass_of({FakeRanks::fatal_token});
  EXPECT_TRUE(is_refused(front.use(model, fatal), Cause::failure, {"5 times", path}));
  EXPECT_TRUE(is_refused(front.use(model, AdamStep{}), Cause::failure, {path}));
  EXPECT_TRUE(mentions(front.overview().clients.at(0).models.at(0).problem, {path}));
  EXPECT_TRUE(is_refused(front.use(unsaved, fatal), Cause::failure, {"no saved state"}));
  EXPECT_TRUE(is_refused(front.use(front.load(path), fatal), Cause::failure, {path}));
  EXPECT_EQ(front.train(other), want);
}

TEST(FrontRecovery, AModelWhoseJournalWasDroppedNeverGoesOnFromOlderWeights) {
  const Scratch folder;
  Simulation front(folder, {.snapshot_tokens = 600, .journal_tokens = 1500});
  const std::string unlucky = front.open_model(), lucky = front.open_model(), unbroken = front.open_model();
  const std::string path = front.save(unlucky, "start");
  for (const std::string& model : {unlucky, lucky, unbroken}) {
    for (int pass = 0; pass < 6; ++pass) front.use(model, pass_of({1, 2}));
  }
  ASSERT_EQ(front.train(lucky), front.train(unbroken));
  const std::string want = front.train(unbroken);
  front.settle();
  front.ranks.end();
  EXPECT_TRUE(is_refused(front.use(unlucky, AdamStep{}), Cause::failure, {"1500 tokens", path}));
  EXPECT_EQ(front.train(lucky), want);
}

TEST(FrontRecovery, AnAdapterThatCannotBeOpenedFailsAModelButNotASampler) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model(), sampler = front.open_sampler();
  front.ranks.end();
  front.ranks.refuses_to_open = true;
  EXPECT_TRUE(is_refused(front.use(model, AdamStep{}), Cause::failure, {"no room", "no saved state"}));
  EXPECT_TRUE(is_refused(front.open(request::NewAdapter{"", {4}}), Cause::failure, {"no room"}));
  EXPECT_TRUE(is_refused(front.sample(sampler, {{1}}), Cause::failure, {"no room"}));
  front.ranks.refuses_to_open = false;
  EXPECT_TRUE(is_refused(front.sample(sampler, {{FakeRanks::fatal_token}}), Cause::failure, {"5 times"}));
  EXPECT_TRUE(std::holds_alternative<reply::Samples>(front.sample(sampler, {{1}})));
}

TEST(FrontRecovery, AnUpdateThatIsNotFiniteIsNeitherMadeNorCounted) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model();
  front.use(model, pass_of({1}, FakeRanks::overflowing_weight));
  EXPECT_TRUE(is_refused(front.use(model, AdamStep{}), Cause::bad_request, {"nan", "no update", "cleared"}));
  EXPECT_EQ(front.train(front.load(front.save(model, "state"))), front.train(front.open_model()));
}

TEST(FrontRecovery, ARandomSeedIsChosenOnce) {
  const Scratch folder;
  Simulation front(folder);
  const auto open = [&] { return std::get<reply::Id>(front.open(request::NewAdapter{"", {4}})).id; };
  const std::string model = open();
  const std::string before = text_of(front.use(model, pass_of({1})));
  front.ranks.end();
  EXPECT_EQ(text_of(front.use(model, pass_of({1}))), before);
  EXPECT_NE(text_of(front.use(open(), pass_of({1}))), before);
}

}  // namespace
}  // namespace troupe::test::front
