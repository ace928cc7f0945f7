// 8-bit moments and pure bf16: near full precision, the same under every layout, and as large as planned.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"
#include "tests/harness/lean_jobs.hpp"

namespace troupe::test {
namespace {

class LeanState : public testing::Test {
 protected:
  Tensors change_in(const Trained& trained) const {
    return change_between(read_tensors(scratch_ / "model"), trained.weights);
  }

  Flags mixture_job() const {
    return blocked_job(scratch_, {{"model_type", "qwen3_moe"},
                                  {"num_experts", 3},
                                  {"num_experts_per_tok", 2},
                                  {"moe_intermediate_size", 80},
                                  {"output_router_logits", true}});
  }

  static Flags expert_layout() {
    return {{"num_processes", "4"},
            {"tensor_parallel_size", "2"},
            {"expert_parallel_size", "2"},
            {"zero_stage", "2"},
            {"per_device_train_batch_size", "2"},
            {"gradient_accumulation_steps", "2"},
            {"offload_optimizer_device", "cpu"}};
  }

  // The order of sums moves a few moments in a thousand to the next code. Other blocks would move them all.
  static constexpr double few_other_codes = 1e-3;

  Scratch scratch_;
};

TEST_F(LeanState, EightBitMomentsFollowAdamWAndAreTheSameUnderEveryLayout) {
  const Flags job = blocked_job(scratch_);
  const Tensors exact = change_in(train(job));
  const Tensors one_rank = change_in(train(job | eight_bit_moments()));
  EXPECT_TRUE(tensors_near(one_rank, exact, 0.05));
  EXPECT_FALSE(tensors_near(one_rank, exact, 4 * few_other_codes));
  for (const Flags& layout : mixed_layouts()) {
    EXPECT_TRUE(tensors_near(change_in(train(job | eight_bit_moments() | layout, {.delay_seed = 1})),
                             one_rank, few_other_codes))
        << testing::PrintToString(layout);
  }
}

TEST_F(LeanState, ExpertsHaveTheSameBlocksAndRoundingsWhenTheyAreDealtOut) {
  const Flags job = mixture_job() | eight_bit_moments();
  EXPECT_TRUE(tensors_near(change_in(train(job | expert_layout())), change_in(train(job)), few_other_codes));
  const Flags decaying = job | pure_bf16() | decay_alone();
  EXPECT_TRUE(train(decaying | expert_layout()).weights == train(decaying).weights);
}

TEST_F(LeanState, AnAdapterTrainsWithEither) {
  const Flags job = blocked_job(scratch_) |
                    Flags{{"use_peft", "true"}, {"lora_r", "48"}, {"lora_target_modules", "all-linear"}};
  const Flags layout = mixed_layouts().at(4);
  const Trained one_rank = train(job | eight_bit_moments());
  EXPECT_TRUE(
      tensors_near(train(job | eight_bit_moments() | layout).weights, one_rank.weights, few_other_codes));
  const std::vector<double> exact = one_rank.losses();
  ASSERT_LT(exact.back(), 0.95 * exact.front());
  EXPECT_NEAR(train(job | pure_bf16() | layout).losses().back() / exact.back(), 1, 4 * 0x1p-8);
}

TEST_F(LeanState, PureBf16RoundsEachWeightAlikeUnderEveryLayoutAndKeepsStepsBelowItsLastBit) {
  const Flags job = blocked_job(scratch_) | pure_bf16() | decay_alone();
  const Trained one_rank = train(job);
  const std::vector<float>& norm = one_rank.weights.at("model.norm.weight");
  EXPECT_NEAR(std::accumulate(norm.begin(), norm.end(), 0.0) / static_cast<double>(norm.size()),
              std::pow(0.998, 3), 0.002);
  EXPECT_FALSE(train(job | Flags{{"seed", "7"}}).weights == one_rank.weights);
  for (const Flags& layout : mixed_layouts())
    EXPECT_TRUE(train(job | layout).weights == one_rank.weights) << testing::PrintToString(layout);
}

// Two data ranks' sum has one order, and without clipping nothing else depends on how it is shared out.
TEST_F(LeanState, PureBf16HasTheSameBitsAtEveryStageWithOffloadAndWhateverTheDelays) {
  const Flags job = blocked_job(scratch_) | pure_bf16() | eight_bit_moments() |
                    Flags{{"num_processes", "2"},
                          {"per_device_train_batch_size", "2"},
                          {"gradient_accumulation_steps", "2"},
                          {"max_grad_norm", "0"}};
  const Trained plain = train(job);
  uint64_t seed = 0;
  for (const char* stage : {"0", "1", "2", "3"}) {
    for (const char* device : {"none", "cpu"}) {
      const Flags layout{{"zero_stage", stage}, {"offload_optimizer_device", device}};
      EXPECT_TRUE(train(job | layout, {.delay_seed = ++seed}).weights == plain.weights) << stage << device;
    }
  }
}

TEST_F(LeanState, PureBf16HasTheGradientOfTransformersUnderEveryLayout) {
  const Flags job = fixture_job("qwen3") | gradient_step() | pure_bf16() | Flags{{"save_dtype", "float32"}};
  const Tensors exact = read_tensors(fixture("models/qwen3/gradients"));
  for (const Flags& layout : mixed_layouts()) {
    EXPECT_TRUE(tensors_near(gradients_in("qwen3", train(job | layout).weights), exact, 16 * 0x1p-8))
        << testing::PrintToString(layout);
  }
}

TEST_F(LeanState, EachKindLearnsAsAdamWDoes) {
  const Flags job = blocked_job(scratch_) | Flags{{"max_steps", "12"}, {"learning_rate", "3e-4"}};
  const std::vector<double> exact = train(job).losses();
  ASSERT_LT(exact.back(), 0.8 * exact.front());
  for (const Flags& lean : {eight_bit_moments(), pure_bf16(), pure_bf16() | eight_bit_moments()})
    EXPECT_NEAR(train(job | lean).losses().back() / exact.back(), 1, 0.01) << testing::PrintToString(lean);
}

class NormOfShard final : public Hook {
 public:
  std::vector<HookCall> plan(const HookSetup& setup) override {
    shard_ = setup.gradient;
    return {};
  }

  void after_step(const HookStep& /*step*/) override {
    const std::span values(shard_.as<float>(), shard_.size());
    squares.push_back(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  }

  std::vector<double> squares;  // By step.

 private:
  View shard_;
};

TEST_F(LeanState, HooksSeeABf16GradientInF32) {
  const Flags job = blocked_job(scratch_) | pure_bf16() | Flags{{"num_processes", "2"}, {"zero_stage", "2"}};
  for (const char* device : {"none", "cpu"}) {
    std::array<NormOfShard, 2> hooks;
    const Trained trained =
        train(job | Flags{{"offload_optimizer_device", device}},
              {.delay_seed = 3, .hooks = [&](int64_t rank) { return std::vector<Hook*>{&hooks.at(rank)}; }});
    for (size_t step = 0; step < 3; ++step)
      EXPECT_NEAR(
          std::sqrt(hooks[0].squares.at(step) + hooks[1].squares.at(step)) / trained.steps.at(step).grad_norm,
          1, 1e-6);
  }
}

TEST_F(LeanState, RanksAllocateWhatWasPlanned) {
  const Flags job = blocked_job(scratch_) |
                    Flags{{"dataset_name", scratch_.write("row.jsonl", R"({"input_ids": [1, 2, 3, 4, 5]})")},
                          {"num_processes", "4"},
                          {"tensor_parallel_size", "2"},
                          {"max_steps", "1"}};
  const Model model = make_model(ModelConfig::read(scratch_ / "model/config.json"));
  const std::array kinds{eight_bit_moments(), pure_bf16(), pure_bf16() | eight_bit_moments(),
                         pure_bf16() | Flags{{"optim", "sgd"}}};
  for (int variant = 0; variant < 8; ++variant) {
    const Flags flags = job | kinds.at((variant + variant / 4) % 4) |
                        Flags{{"zero_stage", std::to_string(variant % 4)},
                              {"offload_optimizer_device", variant < 4 ? "none" : "cpu"}};
    const Trained trained = train(flags);
    const Settings settings = settings_of(flags);
    for (int64_t rank = 0; rank < 4; ++rank)
      EXPECT_EQ(trained.memory[rank], planned_memory({model, settings, {1, 0, {5, 1, 4, 5}}, rank}, settings))
          << variant;
  }
}

}  // namespace
}  // namespace troupe::test
