// How requests are cut and packed into passes, and whose turn it is. No rank runs.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "actors/steps/ranks/pass_scheduler.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "model/sampling/draw_tokens.hpp"
#include "tests/support/files.hpp"

namespace troupe::steps {
namespace {

using OrderKind = control::TenantOrder::Kind;

// Every token of a row is its number.
work::Score score_of(const std::vector<int64_t>& lengths) {
  auto rows = std::make_shared<std::vector<ScoredRow>>();
  for (const int64_t length : lengths) {
    const std::vector<int32_t> ids(length, static_cast<int32_t>(rows->size()));
    rows->push_back({ids, ids, std::vector<float>(length, 1)});
  }
  return {rows, {}, true};
}

// A scheduler whose one rank answers when the test says so.
class ScriptedRank {
 public:
  explicit ScriptedRank(const Tokenizer* tokenizer = nullptr)
      : scheduler_({1,
                    {1, 64, 16, {32}, false, 0, false, 8},
                    {10, 1024, 1024, 70, 20},
                    tokenizer,
                    [](const LoraShape&, bool) {
                      return std::vector<TensorInfo>{{"a", DType::f32, {1}}};
                    },
                    [this] { return now; }},
                   self_, supervisor_, board_) {
    scheduler_.on(RanksReady{});
  }

  void open(AdapterId id, int64_t rank = 1) {
    submit(id, work::Open{{.shape = {rank}, .is_trained = true}});
    while (!orders.empty()) answer();
  }
  void submit(AdapterId id, work::Task task) {
    scheduler_.on(Work{id, std::to_string(id), std::move(task),
                       [this, id](work::Result result) { results[id].push_back(std::move(result)); }});
  }

  // A token's log-probability is minus its id, and a sequence draws `draws` by its position.
  control::TenantOrder answer() {
    control::TenantOrder order = std::move(orders.front());
    orders.pop_front();
    control::TenantResult result{order.number};
    for (const Document& document : order.is_pass() ? order.batches.turns[0] : std::vector<Document>{}) {
      for (const int32_t id : document.ids) result.log_probabilities.push_back(static_cast<float>(-id));
      result.drawn.resize(result.drawn.size() + result_width);
      result.drawn.end()[drawn_id - result_width] = draws[document.first_position % draws.size()];
    }
    scheduler_.on(RankAnswered{0, result});
    return order;
  }
  void end_lingering() { scheduler_.on(std::exchange(lingering_, std::nullopt).value()); }
  void lose_ranks() {
    orders.clear();
    scheduler_.on(RanksLost{});
  }

  std::deque<control::TenantOrder> orders;
  std::map<AdapterId, std::vector<work::Result>> results;
  std::vector<int32_t> draws{1};
  PassScheduler::Clock::time_point now;

 private:
  static constexpr auto ignore = [](const auto& /*message*/, std::chrono::milliseconds /*delay*/) {};

  const BaseSupervisorAddress supervisor_{
      ignore,
      ignore,
      ignore,
      ignore,
      ignore,
      [this](const OrderForRanks& order, std::chrono::milliseconds /*delay*/) {
        orders.push_back(std::get<control::TenantOrder>(control::decode_order(order.frame)));
      }};
  std::optional<LingeringOver> lingering_;
  const Address<LingeringOver> self_{
      [this](LingeringOver over, std::chrono::milliseconds /*delay*/) { lingering_ = over; }};
  RanksBoard board_;
  PassScheduler scheduler_;
};

RC_GTEST_PROP(Slices, HaveEachRowOnceWithinTheLimits, ()) {
  const auto lengths =
      *rc::gen::nonEmpty(rc::gen::container<std::vector<int64_t>>(rc::gen::inRange<int64_t>(1, 90)));
  const PassLimits limits{*rc::gen::inRange(1, 5), 64, 5, {}, false, *rc::gen::element(0, 20)};
  std::vector<int> seen(lengths.size());
  for (const Slice& slice : slices_of(*score_of(lengths).rows, limits)) {
    std::set<int64_t> turns;
    for (const Slice::Piece& piece : slice.pieces) {
      RC_ASSERT(turns.insert(piece.turn).second && piece.turn < limits.data_ranks);
      RC_ASSERT(std::ssize(piece.rows) <= limits.documents &&
                (piece.tokens <= limits.usual_tokens || piece.rows.size() == 1));
      for (const int64_t row : piece.rows) {
        ++seen[row];
        RC_ASSERT(slice.is_long == (limits.rope_switch > 0 && lengths[row] > limits.rope_switch));
      }
    }
  }
  RC_ASSERT(seen == std::vector<int>(lengths.size(), 1));
}

RC_GTEST_PROP(PassScheduler, GivesEachRequestItsOwnRowsAndKeepsPiecesWithinTiles, ()) {
  ScriptedRank rank;
  std::map<AdapterId, std::vector<int64_t>> lengths;
  for (AdapterId id = 1; id <= 5; ++id) rank.open(id, 3);
  for (AdapterId id = 1; id <= 5; ++id) {
    lengths[id] = *rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange<size_t>(1, 5),
                                                            rc::gen::inRange<int64_t>(1, 40));
    rank.submit(id, score_of(lengths[id]));
    rank.submit(id, AdamStep{});
  }
  while (!rank.orders.empty()) {
    const control::TenantOrder order = rank.answer();
    std::set<AdapterId> adapters;
    for (const TenantRows& rows : order.is_pass() ? order.tenants[0] : std::vector<TenantRows>{}) {
      RC_ASSERT(rows.tokens.begin % 32 == 0 || rows.tokens.begin / 32 == (rows.tokens.end - 1) / 32);
      adapters.insert(rows.adapter);
    }
    RC_ASSERT(adapters.size() <= 2U);
  }
  for (const auto& [id, own] : lengths) {
    RC_ASSERT(std::holds_alternative<reply::Updated>(rank.results[id].at(2)));
    const auto& scores = std::get<reply::Scores>(rank.results[id][1]).log_probabilities;
    for (size_t row = 0; row < own.size(); ++row)
      RC_ASSERT(scores.at(row) == std::vector(own[row], -static_cast<float>(row)));
  }
}

TEST(PassScheduler, TurnsAreFairByTokensAndNotByRequests) {
  ScriptedRank rank;
  for (const AdapterId id : {1, 2, 3}) rank.open(id);
  rank.submit(1, score_of(std::vector<int64_t>(400, 16)));
  for (int pass = 0; pass < 20; ++pass) rank.answer();
  for (int request = 0; request < 400; ++request) rank.submit(2, score_of({16}));
  for (int request = 0; request < 40; ++request)
    rank.submit(3, work::Sample{std::vector<int32_t>(30, 1), 1, 30});
  std::map<AdapterId, int64_t> passes;
  std::map<AdapterId, int64_t> tokens;
  for (int pass = 0; pass < 90; ++pass) {
    const control::TenantOrder order = rank.answer();
    for (const TenantRows& rows : order.tenants[0]) tokens[rows.adapter] += rows.tokens.size();
    ++passes[order.tenants[0][0].adapter];
  }
  EXPECT_GT(tokens[2], 1500);
  EXPECT_NEAR(tokens[1], tokens[2], 3 * 64);
  EXPECT_NEAR(passes[3], 30, 5);
}

TEST(PassScheduler, SmallRequestsThatArriveDuringAPassShareTheNext) {
  ScriptedRank rank;
  for (AdapterId id = 1; id <= 4; ++id) rank.open(id);
  for (AdapterId id = 1; id <= 4; ++id) rank.submit(id, score_of({3}));
  EXPECT_EQ(rank.answer().tenants[0].size(), 1);
  EXPECT_EQ(rank.answer().tenants[0].size(), 3);
}

TEST(PassScheduler, SmallPassWaitsBrieflyForTheClientsOfTheLast) {
  for (const bool comes_back : {true, false}) {
    ScriptedRank rank;
    for (const AdapterId id : {1, 2}) rank.open(id);
    for (const AdapterId id : {1, 2}) rank.submit(id, score_of({3}));
    rank.now += std::chrono::seconds(1);
    rank.answer();
    EXPECT_TRUE(rank.orders.empty());
    comes_back ? rank.submit(1, score_of({3})) : rank.end_lingering();
    EXPECT_EQ(rank.answer().tenants[0].size(), comes_back ? 2 : 1);
  }
}

TEST(PassScheduler, OneClientsRequestsAreOrderedWithoutWaitingForResults) {
  ScriptedRank rank;
  rank.open(1);
  for (int step = 0; step < 2; ++step) {
    rank.submit(1, score_of({3}));
    rank.submit(1, AdamStep{});
  }
  std::vector<OrderKind> kinds;
  kinds.reserve(rank.orders.size());
  for (const control::TenantOrder& order : rank.orders) kinds.push_back(order.kind);
  EXPECT_THAT(kinds, testing::ElementsAre(OrderKind::forward_backward, OrderKind::update,
                                          OrderKind::forward_backward, OrderKind::update));
}

TEST(PassScheduler, LongSamplesRunTogetherAndLetANewcomerIn) {
  for (const int head_start : {5, 130, 400}) {
    ScriptedRank rank;
    for (const AdapterId id : {1, 2}) rank.open(id);
    rank.submit(1, work::Sample{{1}, 64, 1000});
    EXPECT_EQ(rank.answer().batches.turns[0].size(), 8);
    for (int pass = 0; pass < head_start; ++pass) rank.answer();
    rank.submit(2, work::Sample{{1, 2, 3}, 1, 2});
    for (int pass = 0; pass < 40; ++pass) rank.answer();
    EXPECT_EQ(rank.results[2].size(), 2) << head_start;
  }
}

TEST(PassScheduler, AClientsSavesGoOneAtATime) {
  const test::Scratch scratch;
  ScriptedRank rank;
  for (const AdapterId id : {1, 2}) rank.open(id);
  for (const char* name : {"a", "b", "c"}) rank.submit(1, work::Save{scratch / name});
  rank.submit(2, score_of({3}));
  EXPECT_EQ(rank.answer().kind, OrderKind::save);
  EXPECT_EQ(rank.answer().kind, OrderKind::forward_backward);
  while (!rank.orders.empty()) rank.answer();
  EXPECT_EQ(rank.results[1].size(), 4);
}

TEST(PassScheduler, ClosingOrLosingTheRanksAnswersAllWorkOnce) {
  for (const bool closes : {false, true}) {
    ScriptedRank rank;
    rank.open(1);
    rank.submit(1, work::Sample{{1}, 40, 30});
    rank.submit(1, score_of(std::vector<int64_t>(40, 16)));
    rank.submit(1, AdamStep{});
    rank.answer();
    closes ? rank.submit(1, work::Close{}) : rank.lose_ranks();
    rank.submit(1, AdamStep{});
    while (!rank.orders.empty()) rank.answer();
    EXPECT_EQ(
        std::ranges::count_if(rank.results[1],
                              [](const auto& result) { return std::holds_alternative<work::Lost>(result); }),
        4);
    EXPECT_EQ(rank.results[1].size(), closes ? 6 : 5);
  }
}

TEST(PassScheduler, SampleStopsAtTheTokenThatCompletesAStopText) {
  const Tokenizer tokenizer(test::fixture("tokenizers/gpt2"));
  ScriptedRank rank(&tokenizer);
  rank.draws = tokenizer.encode("one two three four five six", false);
  rank.open(1);
  rank.submit(1, work::Sample{.prompt = {1}, .max_tokens = 40, .stop_texts = {"never", "o three fou"}});
  while (!rank.orders.empty()) rank.answer();
  Completion completion = std::get<reply::Samples>(rank.results[1].back()).sequences.at(0);
  EXPECT_FALSE(completion.is_cut);
  EXPECT_THAT(tokenizer.decode(completion.ids), testing::HasSubstr("three fou"));
  completion.ids.pop_back();
  EXPECT_THAT(tokenizer.decode(completion.ids), testing::Not(testing::HasSubstr("three fou")));
}

}  // namespace
}  // namespace troupe::steps
