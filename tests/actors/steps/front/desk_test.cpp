#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include "tests/actors/steps/front/simulation.hpp"

namespace troupe::test::front {
namespace {

request::UseModel ten_tokens(const std::string& model, int64_t number) {
  return {model, number, pass_of(std::vector<int64_t>(10, 1))};
}

bool has_result(const steps::Reply& answer) {
  const auto* outcome = std::get_if<reply::Outcome>(&answer);
  return outcome != nullptr && outcome->result != nullptr;
}

RC_GTEST_PROP(FrontDesk, UsedNumbersAreASet, ()) {
  steps::front::UsedNumbers exact, bounded;
  std::set<int64_t> want;
  for (const int64_t number : *rc::gen::container<std::vector<int64_t>>(rc::gen::inRange<int64_t>(0, 60))) {
    exact.add(number, 60);
    bounded.add(number, 2);
    want.insert(number);
  }
  int64_t ranges = 0;
  for (int64_t number = 0; number <= 60; ++number) {
    RC_ASSERT(exact.contains(number) == want.contains(number));
    RC_ASSERT(bounded.contains(number) >= want.contains(number));
    ranges += bounded.contains(number) && !bounded.contains(number + 1) ? 1 : 0;
  }
  RC_ASSERT(ranges <= 3);
}

TEST(FrontDesk, ARepeatDoesNoWorkEvenAfterItsResultIsForgotten) {
  const Scratch folder;
  Simulation front(folder, {.fetched_age = 60s});
  const std::string model = front.open_model(), sampler = front.open_sampler();
  const std::string future = front.future_of(ten_tokens(model, 1));
  const std::string want = text_of(front.result_of(future));
  EXPECT_EQ(text_of(front.run(request::UseModel{model, 1, AdamStep{}})), want);
  EXPECT_EQ(std::get<reply::Id>(front.run(request::OpenModel{front.session, 0})).id, model);
  EXPECT_EQ(std::get<reply::Id>(front.call(request::OpenSampler{front.session, 0})).id, sampler);
  const request::Sample sample{sampler, 1'000'000'007, request::Prompt{{1}}};
  EXPECT_EQ(text_of(front.run(sample)), text_of(front.run(sample)));
  front.pass_time(80s);
  EXPECT_EQ(front.future_of(ten_tokens(model, 1)), future);
  EXPECT_TRUE(is_refused(front.call(request::Await{future}), Cause::gone, {"forgotten"}));
  EXPECT_EQ(front.ranks.passes, 1);
}

TEST(FrontDesk, AWaitEndsAtItsTimeOrWithItsResultOrItsSession) {
  const Scratch folder;
  Simulation front(folder, {.waiters_of_session = 2});
  const std::string model = front.open_model(), future = front.future_of(ten_tokens(model, 2));
  const auto brief = front.post(request::Await{future, 50ms}),
             endless = front.post(request::Await{future, 1h});
  EXPECT_TRUE(is_refused(front.call(request::Await{future, 1s}), Cause::busy, {"at most 2"}));
  front.pass_time(49ms);
  EXPECT_FALSE(*brief);
  front.pass_time(1ms);
  EXPECT_FALSE(has_result(brief->value()));
  front.pass_time(29s);
  EXPECT_FALSE(*endless);
  front.pass_time(1s);
  EXPECT_FALSE(has_result(endless->value()));

  const auto answered = front.post(request::Await{future, 1s});
  const auto ended = front.post(request::Await{front.future_of(ten_tokens(model, 4)), 1s});
  front.future_of(ten_tokens(model, 1));
  front.settle();
  EXPECT_TRUE(has_result(answered->value()));
  front.call(request::FinishSession{front.session});
  EXPECT_TRUE(is_refused(*std::get<reply::Outcome>(ended->value()).result, Cause::gone, {"finished"}));
}

TEST(FrontDesk, FetchedResultsAreForgottenBeforeUnfetchedOnes) {
  const Scratch folder;
  Simulation front(folder, {.result_bytes = 2000});
  const std::string model = front.open_model(), unfetched = front.future_of(ten_tokens(model, 1));
  const std::string fetched = front.future_of(ten_tokens(model, 2));
  front.result_of(fetched);
  for (int64_t number = 3; number < 9; ++number) front.run(ten_tokens(model, number));
  EXPECT_TRUE(is_refused(front.call(request::Await{fetched}), Cause::gone));
  EXPECT_TRUE(has_result(front.call(request::Await{unfetched})));
}

TEST(FrontDesk, OneBadPartRefusesAllOfACallThatWasCutUp) {
  for (const int64_t bad : {1, 2, 3}) {
    const Scratch folder;
    Simulation front(folder);
    const std::string model = front.open_model();
    std::vector<std::string> futures;
    for (const int64_t number : {3, 2, 1})
      futures.push_back(
          front.future_of(request::UseModel{model, number, pass_of({1, number == bad ? 500 : 2}), true}));
    for (const std::string& future : futures)
      EXPECT_TRUE(is_refused(front.result_of(future), Cause::bad_request, {"500"}));
    EXPECT_EQ(text_of(front.run(request::UseModel{model, 4, pass_of({1, 2}), true})),
              text_of(front.use(front.open_model(), pass_of({1, 2}))));
    const std::string clean = front.open_model();
    front.use(clean, pass_of({1, 2}));
    EXPECT_EQ(text_of(front.run(request::UseModel{model, 5, AdamStep{}})),
              text_of(front.use(clean, AdamStep{})));
  }
}

TEST(FrontDesk, BusyLeavesTheNumberFreeAndSparesTheRequestThatFillsAGap) {
  const Scratch folder;
  Simulation front(folder, {.pending_of_session = {100, 30}, .numbers_ahead = 8});
  const std::string model = front.open_model();
  front.ranks.is_paused = true;
  for (const int64_t number : {2, 3, 4}) front.future_of(ten_tokens(model, number));
  // Nothing can run before 1 comes, so this part would be busy for ever.
  EXPECT_TRUE(is_refused(front.run(ten_tokens(model, 5)), Cause::bad_request, {"30 tokens", "Split"}));
  front.future_of(ten_tokens(model, 1));
  EXPECT_TRUE(is_refused(front.call(ten_tokens(model, 6)), Cause::busy, {"40 tokens"}));
  EXPECT_TRUE(is_refused(front.call(ten_tokens(model, 7)), Cause::busy));
  EXPECT_TRUE(is_refused(front.call(ten_tokens(model, 15)), Cause::bad_request, {"15", "waits for 6"}));
  EXPECT_TRUE(is_refused(front.call(ten_tokens(model, 0)), Cause::bad_request, {"from 1"}));
  front.ranks.is_paused = false;
  front.settle();
  for (const int64_t number : {7, 8, 9, 6}) front.future_of(ten_tokens(model, number));
  front.settle();
  EXPECT_EQ(front.ranks.passes, 8);
  EXPECT_EQ(front.overview().clients.at(0).pending_tokens, 0);
}

TEST(FrontDesk, ANumberThatNeverComesFailsThoseBehindItAndTheModelGoesOn) {
  const Scratch folder;
  Simulation front(folder, {.pending_of_session = {100, 30}});
  const std::string model = front.open_model(), twin = front.open_model();
  const std::string part = front.future_of(ten_tokens(model, 2));
  front.pass_time(500s);
  EXPECT_FALSE(has_result(front.call(request::Await{part})));
  const std::string update = front.future_of(request::UseModel{model, 4, AdamStep{}});
  front.pass_time(59s);
  EXPECT_FALSE(has_result(front.call(request::Await{update})));
  front.pass_time(11s);
  for (const std::string& future : {part, update, front.future_of(ten_tokens(model, 3))})
    EXPECT_TRUE(is_refused(front.result_of(future), Cause::bad_request, {"request 1 ", "60 s"}));
  EXPECT_EQ(front.overview().clients.at(0).pending_requests, 0);

  // All the room behind a gap is free again.
  for (const int64_t number : {6, 7, 8, 5}) front.future_of(ten_tokens(model, number));
  front.settle();
  for (const int64_t number : {1, 2, 3, 4}) front.run(ten_tokens(twin, number));
  EXPECT_EQ(text_of(front.run(request::UseModel{model, 9, AdamStep{}})),
            text_of(front.run(request::UseModel{twin, 5, AdamStep{}})));

  const std::string lone = front.future_of(ten_tokens(model, 11));
  for (int polls = 0; polls < 2; ++polls) {
    EXPECT_FALSE(has_result(front.call(request::Await{lone})));
    front.pass_time(305s);
  }
  EXPECT_TRUE(is_refused(front.result_of(lone), Cause::bad_request, {"request 10 ", "600 s"}));
}

TEST(FrontDesk, AFinishedSessionGivesBackItsShareOfEachLimit) {
  const Scratch folder;
  Simulation front(folder, {.sessions_of_owner = 2, .models_of_owner = 2, .pending = {100, 20}});
  const std::string first = front.session, greedy = front.open_model();
  front.session = front.open_session();
  EXPECT_TRUE(is_refused(front.open(request::NewAdapter{"", {0}}), Cause::bad_request, {"rank"}));
  const std::string model = front.open_model();
  front.ranks.is_paused = true;
  for (const int64_t number : {1, 2}) front.future_of(ten_tokens(greedy, number));
  EXPECT_TRUE(is_refused(front.call(ten_tokens(model, 1)), Cause::busy));
  EXPECT_TRUE(is_refused(front.call(request::OpenSession{}), Cause::bad_request, {"at most 2"}));
  EXPECT_TRUE(
      is_refused(front.call(request::OpenModel{front.session, 9}), Cause::bad_request, {"max_models"}));
  front.call(request::FinishSession{first});
  front.future_of(ten_tokens(model, 1));
  front.ranks.is_paused = false;
  front.session = front.open_session();
  front.open_model();
  front.settle();
  EXPECT_EQ(front.ranks.open_adapters(), 2);
}

TEST(FrontDesk, ASilentSessionEndsAndItsModelNamesItsLastState) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model(), path = front.save(model, "state");
  const std::string sampler = front.open_sampler(path), future = front.future_of(ten_tokens(model, 2));
  front.pass_time(590s);
  EXPECT_TRUE(std::holds_alternative<reply::Done>(front.call(request::Heartbeat{front.session})));
  front.pass_time(590s);
  EXPECT_EQ(front.ranks.open_adapters(), 1);
  front.pass_time(20s);
  EXPECT_EQ(front.ranks.open_adapters(), 0);
  EXPECT_EQ(front.scratch_files(), 0);
  EXPECT_TRUE(is_refused(front.call(request::Heartbeat{front.session}), Cause::gone));
  EXPECT_TRUE(is_refused(front.use(model, AdamStep{}), Cause::not_found, {path}));
  EXPECT_TRUE(is_refused(front.call(request::Await{future}), Cause::gone, {path}));
  EXPECT_TRUE(is_refused(front.sample(sampler, {{1}}), Cause::not_found, {"new sampler"}));
}

TEST(FrontDesk, TheIdleSamplerThatWasUsedLongestAgoIsForgotten) {
  const Scratch folder;
  Simulation front(folder, {.samplers_of_session = 3});
  const std::string working = front.open_sampler(), used = front.open_sampler(),
                    unused = front.open_sampler();
  front.ranks.is_paused = true;
  const std::string future = front.future_of(request::Sample{working, 0, request::Prompt{{1}}});
  for (const std::string& sampler : {unused, used}) front.call(request::DescribeSampler{sampler});
  front.open_sampler();
  front.ranks.is_paused = false;
  EXPECT_TRUE(std::holds_alternative<reply::Samples>(front.result_of(future)));
  EXPECT_TRUE(std::holds_alternative<reply::Samples>(front.sample(used, {{1}})));
  EXPECT_TRUE(is_refused(front.sample(unused, {{1}}), Cause::not_found, {"3 others"}));
}

TEST(FrontDesk, ASamplerOfTheBaseOutlastsThoseOfALoop) {
  const Scratch folder;
  Simulation front(folder, {.samplers_of_session = 3});
  const std::string base = front.open_sampler(), path = front.save(front.open_model(), "state");
  const std::string first = front.open_sampler(path);
  for (int step = 0; step < 5; ++step) front.open_sampler(path);
  EXPECT_TRUE(std::holds_alternative<reply::Samples>(front.sample(base, {{1}})));
  EXPECT_TRUE(is_refused(front.sample(first, {{1}}), Cause::not_found));
  EXPECT_EQ(front.overview().clients.at(0).samplers, 3);
}

TEST(FrontDesk, TheOverviewCountsTokensAndShowsAnOwnerItsOwn) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model();
  request::Pass pass = pass_of({1, 2, 3, 4});
  pass.data[0].inputs["weights"] = {0, 0, 1, 1};
  const double loss = std::get<reply::Scores>(front.use(model, pass)).loss;
  front.use(model, AdamStep{});
  front.sample(front.open_sampler(), {.tokens = {1}, .samples = 6});
  const reply::ClientInfo client = front.overview().clients.at(0);
  EXPECT_EQ(std::tuple(client.trained_tokens, client.sampled_tokens, client.samplers), std::tuple(4, 6, 1));
  EXPECT_EQ(client.tokens_per_second, 1);
  EXPECT_EQ(client.models.at(0).updates, 1);
  EXPECT_EQ(client.models.at(0).loss, loss / 2);
  front.pass_time(10s);
  front.owner = steps::operator_owner;
  EXPECT_EQ(front.overview().clients.at(0).tokens_per_second, 0);
  EXPECT_EQ(front.overview().trained_tokens, 4);
  front.owner = "tinker:two";
  EXPECT_TRUE(front.overview().clients.empty());
  EXPECT_EQ(front.overview().trained_tokens, 0);
}

// What a key learns from each request: its refusal, or the refusal in its future.
std::vector<std::string> answers_to(Simulation& front, const std::vector<steps::Request>& requests) {
  front.owner = "tinker:two";
  const std::string session = front.open_session();
  std::vector<std::string> texts;
  for (steps::Request asked : requests) {
    if (auto* open = std::get_if<request::OpenModel>(&asked); open && open->session.empty())
      open->session = session;
    if (auto* open = std::get_if<request::OpenSampler>(&asked); open && open->session.empty())
      open->session = session;
    const steps::Reply answer = front.call(asked);
    reply::Result result = reply::Id{};
    if (const auto* future = std::get_if<reply::Future>(&answer)) result = front.result_of(future->id);
    if (const auto* refusal = std::get_if<reply::Refusal>(&answer)) result = *refusal;
    if (const auto* saves = std::get_if<reply::Saves>(&answer))
      result = reply::Updated{1.0 * saves->saves.size()};
    const auto* refusal = std::get_if<reply::Refusal>(&result);
    texts.push_back(fmt::format("{} {} {}", answer.index(), refusal ? static_cast<int>(refusal->cause) : -1,
                                text_of(result)));
  }
  return texts;
}

TEST(FrontDesk, AnotherOwnersThingsAreAsIfTheyDidNotExist) {
  const Scratch folder, empty_folder;
  Simulation front(folder), empty(empty_folder);
  const std::string model = front.open_model(), twin = front.open_model();
  ASSERT_EQ(front.train(model), front.train(twin));
  const std::string state = front.save(model, "state");
  const std::string adapter = front.save(model, "adapter", SaveKind::external_weights);
  const std::string sampler = front.open_sampler(state), future = front.future_of(ten_tokens(model, 1));
  const std::vector<steps::Request> requests{
      request::Heartbeat{front.session},
      request::OpenModel{front.session, 7, request::NewAdapter{"", {4}}},
      request::OpenSampler{front.session, 7},
      request::DescribeModel{model},
      request::UseModel{model, 1, AdamStep{}},
      request::UseModel{model, 5, request::Save{SaveKind::weights, "state", true}},
      request::UseModel{model, 6, AdamStep{}},
      request::DescribeSampler{sampler},
      request::Sample{sampler, 0, request::Prompt{{1}}},
      request::Await{future},
      request::OpenModel{"", 0, request::SavedAdapter{state}},
      request::OpenSampler{"", 0, state},
      request::FindFiles{adapter},
      request::ListSaves{},
      request::ListSaves{model},
      request::DeleteSave{state},
      request::FinishSession{front.session}};
  EXPECT_EQ(answers_to(front, requests), answers_to(empty, requests));

  front.owner = "tinker:one";
  const std::string want = front.train(twin);
  EXPECT_EQ(front.train(model), want);
  EXPECT_EQ(front.train(front.load(state)), want);
}

}  // namespace
}  // namespace troupe::test::front
