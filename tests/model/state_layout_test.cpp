// The blocks and places of lean state, and the memory that it takes.
#include "model/plan/state_layout.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Parameters with_8_bit_moments(const Json& config, Axis tensor) {
  return record(make_model({config, "test"}),
                {.tensor = tensor, .capacity = {8, 1, 7, 8}, .rule = UpdateRule::adamw_8bit})
      .parameters;
}

// Checks that each segment lies where its fragments do, and has whole blocks of its tensor.
std::map<std::string, int> block_sizes_in(const Parameters& parameters) {
  std::map<std::string, int> sizes;
  for (int unit = 0; unit < std::ssize(parameters.units); ++unit) {
    const std::vector<kernel::Segment>& table = parameters.units[unit].segments;
    const kernel::Segments segments{table.data(), std::ssize(table)};
    for (const auto& [tensor, box, elements] :
         parameters.fragments(unit, {0, parameters.units[unit].size}, 1024)) {
      const kernel::Segment& segment = segments.holding(elements.begin);
      const int size = sizes[tensor->name] = 1 << segment.block_bits;
      EXPECT_EQ(segment.place_of(elements.end - 1),
                (box.rows.end - 1) * tensor->shape.back() + box.cols.end - 1);
      EXPECT_TRUE(elements.begin % size == 0 && box.cols.begin % size == 0 && box.cols.end % size == 0);
    }
  }
  return sizes;
}

TEST(MomentBlocks, AreTheSameOnEveryTensorRank) {
  EXPECT_TRUE(rc::check([] {
    const auto any = [](int64_t least, int64_t most) {
      return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
    };
    const int64_t heads = any(2, 6);
    const int64_t head_size = 8 * any(1, 12);
    const int64_t features = any(8, 40) << any(0, 6);
    const Json config = any(0, 1) == 0
                            ? Json{{"model_type", "gpt2"}, {"vocab_size", 90}, {"n_embd", heads * head_size},
                                   {"n_inner", features},  {"n_layer", 1},     {"n_positions", 8},
                                   {"n_head", heads}}
                            : Json{{"model_type", "llama"},
                                   {"vocab_size", 90},
                                   {"hidden_size", 8 * heads * any(1, 8)},
                                   {"intermediate_size", features},
                                   {"num_hidden_layers", 1},
                                   {"num_attention_heads", heads},
                                   {"head_dim", head_size}};
    const int64_t ranks = any(2, heads);
    RC_ASSERT(block_sizes_in(with_8_bit_moments(config, {any(0, ranks - 1), ranks})) ==
              block_sizes_in(with_8_bit_moments(config, {})));
  }));
}

const Json blocked_llama = {{"model_type", "llama"},  {"vocab_size", 100},
                            {"hidden_size", 640},     {"intermediate_size", 144},
                            {"num_hidden_layers", 1}, {"num_attention_heads", 16}};

TEST(MomentBlocks, FollowTheCutsAndLeaveOutEmbeddingsAndNorms) {
  const std::map<std::string, int> sizes = block_sizes_in(with_8_bit_moments(blocked_llama, {}));
  EXPECT_EQ(sizes.at("model.layers.0.self_attn.q_proj.weight"), 64);
  EXPECT_EQ(sizes.at("model.layers.0.self_attn.o_proj.weight"), 8);
  EXPECT_EQ(sizes.at("model.layers.0.mlp.down_proj.weight"), 16);
  EXPECT_EQ(sizes.at("lm_head.weight"), 64);
  EXPECT_EQ(sizes.at("model.embed_tokens.weight"), 1);
  EXPECT_EQ(sizes.at("model.norm.weight"), 1);
}

TEST(MomentBlocks, MoreTensorRanksThanBlocksAreRefused) {
  EXPECT_TRUE(refuses(
      [] {
        with_8_bit_moments(blocked_llama, {0, 10});
      },
      {"tensor_parallel_size 10", "9 blocks", "adamw_torch"}));
}

MemoryUse memory_for_qwen_7b(const Flags& flags) {
  const Json config = {{"model_type", "qwen2"},      {"vocab_size", 152064},    {"hidden_size", 3584},
                       {"intermediate_size", 18944}, {"num_hidden_layers", 28}, {"num_attention_heads", 28},
                       {"num_key_value_heads", 4}};
  const Settings settings = settings_of(
      flags | Flags{{"bf16", "true"}, {"gradient_checkpointing", "true"}, {"head_chunk_size", "4096"}});
  return planned_memory({make_model({config, "test"}), settings, {8, 0, {8192, 8, 8184, 1024}}, 0}, settings,
                        90);
}

TEST(LeanMemory, Qwen7BTakesEightBytesAParameterInPureBf16AndFitsOneCard) {
  const auto per_parameter = [](const MemoryUse& use) {
    return static_cast<double>(use.weights + use.gradients + use.optimizer) / 7'615'616'512;
  };
  const MemoryUse pure = memory_for_qwen_7b({{"pure_bf16", "true"}});
  EXPECT_NEAR(per_parameter(pure), 8, 1e-3);
  EXPECT_GT(pure.workspaces, 0);
  EXPECT_LT(pure.on_device(), 76e9);
  // The embedding, which is 7% of it, keeps plain moments.
  EXPECT_NEAR(per_parameter(memory_for_qwen_7b({{"optim", "adamw_8bit"}})), 12.55, 0.01);
  EXPECT_NEAR(per_parameter(memory_for_qwen_7b({{"optim", "adamw_8bit"}, {"pure_bf16", "true"}})), 6.26,
              0.01);
}

TEST(LeanMemory, AnUpdateMovesFewerBytes) {
  const auto moved = [](UnitKind kind, int32_t block_bits) {
    Unit unit{.size = 1 << 16, .kind = kind};
    if (kind.is_lean()) unit.segments = {{.elements = {0, unit.size}, .block_bits = block_bits}};
    return static_cast<double>(StateLayout(unit, {0, unit.size}).bytes_moved()) / (1 << 16);
  };
  EXPECT_EQ(moved({UpdateRule::adamw, DType::f32}, 0), 32);
  EXPECT_EQ(moved({UpdateRule::adamw, DType::bf16}, 0), 34);
  EXPECT_EQ(moved({UpdateRule::rmsprop, DType::bf16}, 0), 26);
  EXPECT_EQ(moved({UpdateRule::adamw_8bit, DType::bf16}, 6), 22.25);
  EXPECT_EQ(moved({UpdateRule::adamw, DType::bf16, GroupKind::data, true}, 0), 16);
}

}  // namespace
}  // namespace troupe::test
