// What offloaded activations and MLP tiles do to a plan.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "model/families/families.hpp"
#include "model/plan/offload.hpp"
#include "model/plan/program.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

struct LongRow {
  static constexpr int64_t hidden_size = 64;
  static constexpr int64_t mlp_width = 1000;

  int64_t layers = 6;
  int64_t tokens = 4096;
  Axis tensor;
  bool checkpointing = true;
  bool offloads = false;
  std::optional<int64_t> tile_size;
  std::optional<Adapter> adapter;
  const char* family = "llama";

  int64_t input_bytes() const { return tokens * hidden_size * size_of(DType::f32); }

  Program program() const {
    const Json config = {{"model_type", family},        {"vocab_size", 64},
                         {"hidden_size", hidden_size},  {"intermediate_size", mlp_width},
                         {"num_hidden_layers", layers}, {"num_attention_heads", 4},
                         {"num_key_value_heads", 2},    {"head_dim", 16}};
    return build_program(make_model({config, "test"}, adapter),
                         {.tensor = tensor,
                          .capacity = {tokens, 1, tokens - 1, tokens},
                          .checkpointing = checkpointing,
                          .offloads_activations = offloads,
                          .mlp_tile_size = tile_size},
                         {0, {}, tensor});
  }
};

Adapter adapter_with_dropout(int64_t layers) {
  Adapter adapter{.rank = 4, .dropout = 0.1};
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const char* module :
         {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.up_proj", "mlp.down_proj"})
      adapter.adapted.insert(fmt::format("model.layers.{}.{}", layer, module));
  }
  return adapter;
}

template <class Action>
std::vector<size_t> positions_of(const Tape& tape) {
  std::vector<size_t> positions;
  for (size_t position = 0; position < tape.tasks.size(); ++position) {
    if (std::holds_alternative<Action>(tape.tasks[position].action)) positions.push_back(position);
  }
  return positions;
}

TEST(OffloadedActivations, ABlockAddsItsInputToTheHostAndNothingToTheArena) {
  const LongRow deep{.layers = 16, .offloads = true};
  const ArenaSizes sizes = deep.program().arena;
  const LongRow shallow{.offloads = true};
  EXPECT_EQ(sizes.passing, shallow.program().arena.passing);
  EXPECT_EQ(sizes.host, 15 * deep.input_bytes());
  EXPECT_LE(sizes.passing, LongRow{.layers = 3}.program().arena.passing);
}

TEST(OffloadedActivations, EachTransferRunsBesideABlock) {
  const Tape tape = LongRow{.offloads = true}.program().tape;
  const std::vector<size_t> starts = positions_of<Task::StartTransfer>(tape);
  const std::vector<size_t> awaits = positions_of<Task::AwaitTransfer>(tape);
  ASSERT_EQ(starts.size(), 2 * 5);
  ASSERT_EQ(awaits.size(), starts.size());
  for (size_t index = 0; index < starts.size(); ++index) EXPECT_GT(awaits[index], starts[index] + 8) << index;
}

TEST(OffloadedActivations, TheDryRunFindsATransferThatIsAwaitedTooLateOrNever) {
  const Tape sound = LongRow{.offloads = true}.program().tape;
  ASSERT_EQ(find_transfer_flaw(sound), std::nullopt);
  const size_t last = positions_of<Task::AwaitTransfer>(sound).back();
  Tape late = sound;
  std::rotate(&late.tasks[last], &late.tasks[last + 1], &late.tasks[last + 2]);
  EXPECT_TRUE(mentions(find_transfer_flaw(late).value_or(""), {"uses the memory"}));
  Tape never = sound;
  never.tasks.resize(last);
  EXPECT_TRUE(mentions(find_transfer_flaw(never).value_or(""), {"never awaited"}));
}

// Gemma's norm after the MLP makes backward need the MLP's output again.
TEST(MlpTiles, TheArenaHoldsTheWideActivationsOfOneTile) {
  for (const char* family : {"llama", "gemma2"}) {
    for (const bool checkpointing : {false, true}) {
      LongRow row{.layers = 2, .checkpointing = checkpointing, .tile_size = 64, .family = family};
      const int64_t one_wide_value = row.tokens * LongRow::mlp_width * size_of(DType::f32);
      const int64_t tiled = row.program().arena.passing;
      row.tile_size = 128;
      // A tile has the gate, its factor and their product, and the gradients of the three.
      EXPECT_LE(row.program().arena.passing - tiled, 7 * one_wide_value / 64) << family;
      EXPECT_LT(tiled, 2 * one_wide_value) << family;
    }
  }
}

TEST(MlpTiles, ShareOneGatherAndOneReduction) {
  const auto exchanges = [](std::optional<int64_t> tile_size) {
    return LongRow{.tensor = {0, 2}, .tile_size = tile_size}.program().last.tickets;
  };
  EXPECT_EQ(exchanges(100), exchanges(std::nullopt));
}

TEST(MlpTiles, TooManyAreRefused) {
  EXPECT_TRUE(refuses([] { LongRow{.tokens = 16'384, .tile_size = 16}.program(); },
                      {"mlp_tile_size 16", "1024 tiles", "use 32 or more"}));
}

TEST(LongRows, AnAdaptersDroppedInputsDoNotGrowWithTheRow) {
  const auto cost_of_dropout = [](int64_t tokens) {
    LongRow row{.layers = 2, .tokens = tokens, .tile_size = 8192, .adapter = adapter_with_dropout(2)};
    const int64_t dropping = least_arena(row.program().tape);
    row.adapter->dropout = 0;
    return dropping - least_arena(row.program().tape);
  };
  EXPECT_LT(cost_of_dropout(1 << 19), LongRow{.tokens = 1 << 19}.input_bytes() / 2);
}

TEST(LongRows, NoTwoLiveActivationsShareMemory) {
  EXPECT_TRUE(rc::check([] {
    const auto any = [](int64_t least, int64_t most) {
      return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
    };
    LongRow row{any(1, 4), any(2, 200), {0, any(1, 2)}, any(0, 1) == 1, any(0, 1) == 1};
    if (any(0, 1) == 1) row.tile_size = any(50, 220);
    if (any(0, 1) == 1) row.adapter = adapter_with_dropout(row.layers);
    const Program program = row.program();
    const Tape& tape = program.tape;
    std::map<int, Range> lifetimes;
    for (int64_t position = 0; position < std::ssize(tape.tasks); ++position) {
      for (const Operand& operand : tape.tasks[position].operands) {
        if (operand.source != Operand::Source::value) continue;
        if (tape.activations[operand.id].lasting || tape.activations[operand.id].on_host) continue;
        lifetimes.try_emplace(operand.id, Range{position}).first->second.end = position + 1;
      }
    }
    const auto memory_of = [&](int id) {
      return Range{0, tape.activations[id].bytes(tape.capacity)}.shifted(tape.activations[id].offset);
    };
    int64_t clashes = 0;
    for (auto one = lifetimes.begin(); one != lifetimes.end(); ++one) {
      RC_ASSERT(memory_of(one->first).end <= program.arena.passing);
      for (auto other = lifetimes.begin(); other != one; ++other) {
        if (!one->second.within(other->second).empty() &&
            !memory_of(one->first).within(memory_of(other->first)).empty())
          ++clashes;
      }
    }
    RC_ASSERT(clashes == 0);
    RC_ASSERT(least_arena(tape) <= program.arena.passing);
  }));
}

}  // namespace
}  // namespace troupe::test
