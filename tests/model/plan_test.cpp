#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "kernels/operands.hpp"
#include "model/families/families.hpp"
#include "model/plan/dry_run.hpp"
#include "model/plan/executor.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/plan/schedule.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

struct Layout {
  int64_t layers = 4;
  bool tied = true;
  int64_t vocabulary_size = 301;
  int64_t stage = 0;
  Axis data;
  Axis tensor;
  BatchShape capacity{60, 3, 50, 30};
  int64_t intermediate_size = 50;
  Offload offload = Offload::nothing;

  Sharding sharding() const { return {stage, data, tensor, offload}; }

  Program program() const {
    const Json config = {{"model_type", "qwen3"},       {"vocab_size", vocabulary_size},
                         {"hidden_size", 32},           {"intermediate_size", intermediate_size},
                         {"num_hidden_layers", layers}, {"num_attention_heads", 6},
                         {"num_key_value_heads", 3},    {"head_dim", 8},
                         {"attention_bias", true},      {"tie_word_embeddings", tied}};
    return build_program(make_model({config, "test"}), {.tensor = tensor, .capacity = capacity}, sharding());
  }
};

Layout any_layout() {
  const auto any = [](int64_t least, int64_t most) {
    return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
  };
  const int64_t tokens = any(2, 3000);
  return {any(1, 5),
          any(0, 1) == 1,
          any(3, 2000),
          any(0, 3),
          {0, any(1, 5)},
          {0, any(1, 3)},
          {tokens, 1, any(1, tokens), tokens}};
}

template <class Instruction, class Lane>
std::vector<Instruction*> all_of(Lane& lane) {
  std::vector<Instruction*> found;
  for (auto& instruction : lane) {
    if (auto* match = std::get_if<Instruction>(&instruction)) found.push_back(match);
  }
  return found;
}

// Who asks for each ticket, and in which group.
std::string calls_in(Plan plan, std::string_view wanted) {
  std::string calls(plan.tickets, '?');
  for (const auto* call : all_of<compute_lane::Request>(plan.compute)) calls[call->ticket] = 't';
  for (const auto* call : all_of<shard_lane::SumReplicas>(plan.shards)) calls[call->ticket] = 's';
  for (const auto* call : all_of<shard_lane::Gather>(plan.shards)) calls[call->ticket] = 'g';
  for (const auto* call : all_of<shard_lane::Reduce>(plan.shards)) calls[call->ticket] = 'r';
  for (const auto* call : all_of<optimizer_lane::Total>(plan.optimizer)) calls[call->ticket] = 'w';
  std::erase_if(calls, [&](char call) { return wanted.find(call) == std::string_view::npos; });
  return calls;
}

TEST(Plan, ZeroCutsEveryUnitIntoEqualShards) {
  EXPECT_TRUE(rc::check([] {
    const Layout layout = any_layout();
    const Program program = layout.program();
    for (const Unit& unit : program.tape.parameters.units)
      RC_ASSERT(layout.stage == 0 || layout.sharding().parts(unit).largest() * layout.data.size == unit.size);
  }));
}

TEST(Plan, EveryMatmulHasAlignedRowsWhateverTheVocabularyAndTheTensorSize) {
  EXPECT_TRUE(rc::check([] {
    const int64_t ranks = *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, 8));
    const Json config = {
        {"model_type", "qwen2"},   {"vocab_size", *rc::gen::resize(100, rc::gen::inRange(56, 200'000))},
        {"hidden_size", 448},      {"intermediate_size", 4864},
        {"num_hidden_layers", 1},  {"num_attention_heads", 7},
        {"num_key_value_heads", 7}};
    const RecordingOptions options{
        .tensor = {*rc::gen::resize(100, rc::gen::inRange<int64_t>(0, ranks)), ranks},
        .capacity = {61, 3, 51, 30},
        .dtype = DType::bf16};
    const Program program = build_program(make_model({config, "test"}), options, {0, {}, options.tensor});
    int64_t matmuls = 0;
    for (const KernelCall& call : largest_calls(program.tape)) {
      const auto* matmul = std::get_if<kernel::Matmul>(&call);
      matmuls += matmul != nullptr && kernel::has_aligned_rows(*matmul) ? 1 : 0;
    }
    RC_ASSERT(matmuls == 3 * 5);
  }));
}

TEST(Plan, OneRankHasNoCollectivesAndNoBuffersAtAnyStage) {
  const Program program = Layout{.stage = 3}.program();
  EXPECT_EQ(program.last.tickets, 0);
  EXPECT_TRUE(program.last.buffers.weights.empty() && program.last.buffers.gradients.empty());
}

TEST(Plan, EachStageHasItsOwnTraffic) {
  const auto traffic = [](int64_t stage) {
    const Program program =
        Layout{.layers = 3, .vocabulary_size = 2000, .stage = stage, .data = {0, 2}}.program();
    return calls_in(program.earlier, "grw") + " " + calls_in(program.last, "grw");
  };
  EXPECT_EQ(traffic(0), " rrrrw");
  EXPECT_EQ(traffic(1), " rrrrwgggg");
  EXPECT_EQ(traffic(2), "rrrr rrrrwgggg");
  // The embedding and the last two blocks are still in their buffers when they are needed again.
  EXPECT_EQ(traffic(3), "ggggrgrrr ggggrgrrrw");
}

TEST(Plan, BuffersDoNotGrowWithDepth) {
  const auto buffers = [](int64_t layers) {
    return Layout{.layers = layers, .tied = false, .vocabulary_size = 2000, .stage = 3, .data = {0, 4}}
        .program()
        .last.buffers;
  };
  EXPECT_EQ(buffers(12).weights, buffers(3).weights);
  EXPECT_EQ(buffers(12).gradients, buffers(3).gradients);
  EXPECT_EQ(buffers(12).weights.size(), 3);
}

TEST(Plan, TensorRanksSplitTheActivationsBetweenThem) {
  const auto bytes = [](int64_t ranks) {
    return Layout{
        .layers = 24, .tensor = {0, ranks}, .capacity = {3000, 1, 100, 3000}, .intermediate_size = 48}
        .program()
        .arena.passing;
  };
  EXPECT_LT(bytes(3), 0.37 * static_cast<double>(bytes(1)));
}

TEST(Plan, AllRanksOfAGroupAgreeOnItsCalls) {
  EXPECT_TRUE(rc::check([] {
    const Layout first = any_layout();
    Layout tensor_peer = first;
    tensor_peer.tensor.index = first.tensor.size - 1;
    Layout data_peer = first;
    data_peer.data.index = first.data.size - 1;
    const Plan plan = first.program().last;
    RC_ASSERT(calls_in(plan, "?").empty());
    RC_ASSERT(calls_in(plan, "tsw") == calls_in(tensor_peer.program().last, "tsw"));
    RC_ASSERT(calls_in(plan, "tsgrw") == calls_in(data_peer.program().last, "tsgrw"));
  }));
}

TEST(Plan, AnUpdateThatOverlapsTheNextPassHasTheSameCallsAndBuffersAndRanksAgreeOnTheirOrder) {
  EXPECT_TRUE(rc::check([] {
    Layout layout = any_layout();
    layout.offload = layout.stage == 3 && layout.tied ? Offload::weights : Offload::state;
    const Program program = layout.program();
    const Plan plan = schedule(program.tape, layout.sharding(), Ending::update, {true, true});
    RC_ASSERT(!find_flaw(plan));
    RC_ASSERT(std::ranges::is_permutation(calls_in(plan, "tsgrw?"), calls_in(program.last, "tsgrw")));
    RC_ASSERT(plan.buffers.weights == program.last.buffers.weights);
    RC_ASSERT(plan.buffers.gradients == program.last.buffers.gradients);
    const auto peers_calls = [&](std::string_view wanted) {
      return calls_in(schedule(layout.program().tape, layout.sharding(), Ending::update, {true, true}),
                      wanted);
    };
    layout.data.index = layout.data.size - 1;
    RC_ASSERT(calls_in(plan, "tsgrw") == peers_calls("tsgrw"));
    // At stage 3 a tensor peer's units have other sizes, so others may still be in their buffers.
    layout.tensor.index = layout.tensor.size - 1;
    const char* shared = layout.stage == 3 ? "tsrw" : "tsgrw";
    RC_ASSERT(calls_in(plan, shared) == peers_calls(shared));
  }));
}

TEST(Plan, EveryElementOfTheModelIsCountedByExactlyOneRank) {
  EXPECT_TRUE(rc::check([] {
    Layout layout = any_layout();
    const int64_t largest = *rc::gen::inRange(5, 3000);
    std::map<std::string, std::vector<int>> counts;
    for (layout.tensor.index = 0; layout.tensor.index < layout.tensor.size; ++layout.tensor.index) {
      const Parameters parameters = layout.program().tape.parameters;
      for (const TensorInfo& tensor : parameters.tensors())
        counts[tensor.name].resize(tensor.shape[0] * (tensor.shape.size() == 2 ? tensor.shape[1] : 1));
      for (int64_t data = 0; data < layout.data.size; ++data) {
        const Sharding sharding(layout.stage, {data, layout.data.size}, layout.tensor);
        for (int unit = 0; unit < std::ssize(parameters.units); ++unit) {
          for (const Fragment& fragment :
               parameters.fragments(unit, sharding.counted(parameters.units[unit]), largest)) {
            RC_ASSERT(fragment.box.size() == fragment.elements.size() && fragment.box.size() <= largest);
            const Box& box = fragment.box;
            std::vector<int>& tensor = counts[fragment.tensor->name];
            for (int64_t i = 0; i < box.size(); ++i)
              ++tensor.at((box.rows.begin + i / box.cols.size()) * fragment.tensor->shape.back() +
                          box.cols.begin + i % box.cols.size());
          }
        }
      }
    }
    for (const auto& entry : counts)
      RC_ASSERT(std::count(entry.second.begin(), entry.second.end(), 1) == std::ssize(entry.second));
  }));
}

TEST(Plan, BackwardHasWorkBetweenACollectiveAndItsAwait) {
  const Plan plan = Layout{.tensor = {0, 2}}.program().last;
  int overlapped = 0;
  int launches = 0;
  std::map<Ticket, int> launches_before;
  for (const compute_lane::Instruction& instruction : plan.compute) {
    if (std::holds_alternative<compute_lane::Launch>(instruction)) ++launches;
    if (const auto* request = std::get_if<compute_lane::Request>(&instruction))
      launches_before[request->ticket] = launches;
    if (const auto* await = std::get_if<compute_lane::Await>(&instruction))
      overlapped += launches > launches_before.at(await->ticket) ? 1 : 0;
  }
  EXPECT_GE(overlapped, 4 * 4);  // A gather and a scatter in both column layers of each block.
}

TEST(DryRun, FindsSwappedTickets) {
  Plan plan = Layout{.stage = 3, .data = {0, 2}, .tensor = {0, 2}}.program().last;
  ASSERT_EQ(find_flaw(plan), std::nullopt);
  std::swap(all_of<shard_lane::Gather>(plan.shards).front()->ticket,
            all_of<shard_lane::Reduce>(plan.shards).front()->ticket);
  EXPECT_TRUE(mentions(find_flaw(plan).value_or(""), {"stall at ticket 0"}));
}

TEST(DryRun, FindsABufferThatIsReusedTooEarly) {
  Plan plan = Layout{.stage = 3, .data = {0, 2}}.program().last;
  const std::vector<shard_lane::Gather*> gathers = all_of<shard_lane::Gather>(plan.shards);
  gathers[1]->buffer = gathers[0]->buffer;
  EXPECT_TRUE(mentions(find_flaw(plan).value_or(""), {"buffer that is lent"}));
}

TEST(DryRun, FindsAUnitThatIsLentBeforeItsUpdateIsOver) {
  const Layout layout{.offload = Offload::state};
  Plan plan = schedule(layout.program().tape, layout.sharding(), Ending::none, {.reclaims_earlier = true});
  ASSERT_EQ(find_flaw(plan), std::nullopt);
  const std::vector<shard_lane::Reclaim*> reclaims = all_of<shard_lane::Reclaim>(plan.shards);
  std::swap(reclaims[1]->unit, reclaims.back()->unit);
  EXPECT_TRUE(mentions(find_flaw(plan).value_or(""), {"unit 1", "before its update is over"}));
}

TEST(Plan, ABlockHasAUnitForEachKindWhichDecidesItsMemory) {
  Parameters parameters;
  for (const UnitKind kind :
       {UnitKind{UpdateRule::frozen, DType::f16}, UnitKind{UpdateRule::sgd, DType::f32},
        UnitKind{UpdateRule::adamw, DType::bf16}, UnitKind{UpdateRule::sgd, DType::f32}})
    parameters.all.push_back({.kind = kind, .rows = 1, .cols = Unit::grain});
  parameters.lay_out();
  ASSERT_EQ(parameters.units.size(), 3);
  EXPECT_EQ(parameters.trained_units().size(), 2);
  const MemoryUse use = resident_memory(parameters.units, {0, {}, {}});
  EXPECT_EQ(use.weights, (2 + 4 + 2 + 4) * Unit::grain);
  EXPECT_EQ(use.gradients, 3 * 4 * Unit::grain);
  EXPECT_EQ(use.optimizer, (2 + 1) * 4 * Unit::grain);
}

}  // namespace
}  // namespace troupe::test
