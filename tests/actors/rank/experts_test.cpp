// Mixtures of experts: expert parallelism, and the load-balancing loss of the global batch.

#include <gtest/gtest.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "core/cpu/cpu_stream.hpp"
#include "tests/harness/families.hpp"
#include "tests/harness/meeting.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

struct ExpertLayout {
  int data = 1;
  int tensor = 1;
  int sequence = 1;
  int expert = 1;
  int stage = 0;
  int micro_batch = 1;

  // One step takes all of the fixture's rows.
  Flags flags() const {
    return {{"num_processes", std::to_string(data * tensor * sequence)},
            {"tensor_parallel_size", std::to_string(tensor)},
            {"sequence_parallel_size", std::to_string(sequence)},
            {"expert_parallel_size", std::to_string(expert)},
            {"zero_stage", std::to_string(stage)},
            {"per_device_train_batch_size", std::to_string(micro_batch)},
            {"gradient_accumulation_steps", std::to_string(ceil_div(7, int64_t{data} * micro_batch))}};
  }
};

class Mixture : public testing::TestWithParam<const char*> {};

// Some layouts leave ranks without a row, deal out the experts unevenly, or pool the tokens of unlike
// batches.
TEST_P(Mixture, ExpertRanksHaveTheGradientsOfTransformers) {
  const std::string model = GetParam();
  const Json expected = read_json_object(fixture("models") / model / "expected.json");
  const Flags recomputed{{"gradient_checkpointing", "true"}};
  for (const Flags& layout :
       {ExpertLayout{2, 1, 1, 2, 0, 7}.flags(), ExpertLayout{3, 1, 1, 3, 3, 1}.flags() | recomputed,
        ExpertLayout{4, 1, 1, 2, 1, 1}.flags() | Flags{{"offload_optimizer_device", "cpu"}},
        ExpertLayout{2, 2, 1, 2, 2, 2}.flags() | Flags{{"keep_activations", "true"}},
        ExpertLayout{3, 1, 2, 3, 3, 2}.flags(),
        ExpertLayout{1, 2, 2, 2, 3, 4}.flags() | recomputed | Flags{{"offload_param_device", "cpu"}}}) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained trained = train(fixture_job(model) | gradient_step() | layout);
    EXPECT_NEAR(trained.steps.at(0).loss / expected["loss"].get<double>(), 1, fp32_tolerance);
    EXPECT_NEAR(trained.steps.at(0).grad_norm / expected["grad_norm"].get<double>(), 1, fp32_tolerance);
    EXPECT_TRUE(tensors_near(gradients_in(model, trained.weights),
                             read_tensors(fixture("models") / model / "gradients"), fp32_tolerance));
  }
}

INSTANTIATE_TEST_SUITE_P(, Mixture, testing::ValuesIn(mixtures),
                         [](const auto& test) { return std::string(test.param); });

// A counting pass must drop what the training pass drops, or it would count other choices.
TEST(Experts, StayWithOneRankThroughDropoutDelaysAndEvaluation) {
  const Scratch scratch;
  const Flags job =
      holding_out(fixture_job("qwen3_moe"), scratch) |
      Flags{{"model_name_or_path", copy_model("qwen3_moe", scratch / "model", {{"attention_dropout", 0.3}})},
            {"optim", "sgd"},
            {"learning_rate", "0.1"},
            {"max_steps", "3"},
            {"eval_steps", "2"},
            {"per_device_eval_batch_size", "1"}};
  const Trained one = train(job | ExpertLayout{.micro_batch = 7}.flags());
  const Flags spread = job | ExpertLayout{4, 1, 1, 2, 3, 1}.flags();
  const Trained many = train(spread);
  ASSERT_EQ(many.losses().size(), one.losses().size());
  for (size_t i = 0; i < one.losses().size(); ++i)
    EXPECT_NEAR(many.losses()[i] / one.losses()[i], 1, fp32_tolerance) << i;
  EXPECT_EQ(many.steps.at(0).expert_load, one.steps.at(0).expert_load);
  EXPECT_TRUE(tensors_near(many.weights, one.weights, fp32_tolerance));
  for (uint64_t seed = 0; seed < 3; ++seed)
    EXPECT_TRUE(train(spread, {.delay_seed = seed}).weights == many.weights) << seed;
}

TEST(Experts, TheSettingReplacesTheModelsWeightOfTheBalanceLoss) {
  const auto step = [](const Flags& more) {
    return train(fixture_job("qwen3_moe") | gradient_step() | more).steps.at(0);
  };
  const control::StepDone own = step({});
  const control::StepDone without = step({{"router_aux_loss_coef", "0"}});
  EXPECT_FALSE(without.aux_loss);
  EXPECT_NEAR(own.loss - without.loss, 0.5 * own.aux_loss.value(), 1e-9);
  EXPECT_NEAR(step({{"router_aux_loss_coef", "2"}}).loss - without.loss, 2 * *own.aux_loss, 1e-9);
  EXPECT_EQ(without.expert_load, own.expert_load);
  EXPECT_EQ(own.expert_load.size(), 2);
  EXPECT_FALSE(own.expert_load.contains(1)) << "that block is dense";
}

// A router of zeros ties all experts, so every token takes the first two.
TEST(Experts, NoTokenIsDroppedAndIdleExpertsStillDecay) {
  const Scratch scratch;
  const auto flatten_routers = [](std::string& name, std::vector<float>& values) {
    if (name.ends_with("gate.weight")) std::ranges::fill(values, 0);
  };
  const std::filesystem::path model =
      copy_model("mixtral", scratch / "model", Json::object(), flatten_routers);
  const Flags job = fixture_job("mixtral") | Flags{{"model_name_or_path", model},
                                                   {"max_steps", "1"},
                                                   {"learning_rate", "0.5"},
                                                   {"weight_decay", "0.5"},
                                                   {"optim", "sgd"}};
  const Trained one = train(job | ExpertLayout{.micro_batch = 7}.flags());
  const Trained two = train(job | ExpertLayout{2, 1, 1, 2, 0, 4}.flags());
  EXPECT_EQ(two.steps.at(0).expert_load.at(0), 2);
  EXPECT_TRUE(tensors_near(two.weights, one.weights, fp32_tolerance));
  const std::string idle = "model.layers.0.block_sparse_moe.experts.3.w1.weight";
  EXPECT_FLOAT_EQ(two.weights.at(idle).at(5), 0.75F * read_tensors(model).at(idle).at(5));
}

TEST(Experts, ARanksStateFallsWithTheExpertRanks) {
  const Scratch scratch;
  const Flags job =
      random_job(scratch, {{"model_type", "mixtral"}, {"num_key_value_heads", 2}, {"intermediate_size", 64}},
                 {5, 6, 7, 8}) |
      Flags{{"max_steps", "1"}};
  constexpr int64_t expert_bytes =
      int64_t{2} * 8 * 3 * 16 * 64 * 4;  // Layers, experts, matrices, their size, and f32.
  const control::Ready whole = train(job).memory.at(0);
  for (const int ranks : {2, 4}) {
    const int64_t shed = expert_bytes - expert_bytes / ranks;
    for (const control::Ready& rank : train(job | ExpertLayout{.data = 4, .expert = ranks}.flags()).memory) {
      EXPECT_EQ(rank.weights, whole.weights - shed);
      EXPECT_EQ(rank.gradients, whole.gradients - shed);
      EXPECT_EQ(rank.optimizer, whole.optimizer - 2 * shed);
    }
  }
}

// On rank 0, the first gradient reduction is held open until a later exchange of the experts has finished.
TEST(Experts, TheirExchangeIsInFlightBesideAGradientsReduction) {
  Meeting reduction_started;
  Meeting exchange_finished;
  std::atomic<bool> reduction_enqueued = false;
  bool exchange_chosen = false;
  const auto enqueue = [&](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                           const Collective& call) {
    CpuStream& cpu = CpuStream::from(stream);
    const bool reduces = rank == 0 && kind == GroupKind::data && !reduction_enqueued.exchange(true);
    const bool exchanges =
        rank == 0 && kind == GroupKind::expert && reduction_enqueued && !std::exchange(exchange_chosen, true);
    if (reduces) cpu.enqueue("start", [&] { reduction_started.arrive(); });
    if (exchanges) cpu.enqueue("hold", [&] { EXPECT_TRUE(reduction_started.await()); });
    group.enqueue(stream, call);
    if (reduces) cpu.enqueue("hold", [&] { EXPECT_TRUE(exchange_finished.await()); });
    if (exchanges) cpu.enqueue("finish", [&] { exchange_finished.arrive(); });
  };
  train(fixture_job("mixtral") | gradient_step() | ExpertLayout{2, 1, 1, 2, 0, 4}.flags(),
        {.enqueue = enqueue});
  EXPECT_TRUE(exchange_chosen);
}

TEST(Experts, AnImpossibleMeshIsRefusedWithSizesThatWork) {
  const auto refuses_layout = [](const char* model, const ExpertLayout& layout,
                                 std::initializer_list<std::string_view> parts) {
    return refuses([&] { train(fixture_job(model) | layout.flags()); }, parts);
  };
  EXPECT_TRUE(refuses_layout("mixtral", {.data = 3, .expert = 2},
                             {"expert_parallel_size 1 or 3", "num_processes 4"}));
  EXPECT_TRUE(
      refuses_layout("mixtral", {.tensor = 2, .expert = 2}, {"/ tensor_parallel_size 2", "num_processes 4"}));
  EXPECT_TRUE(refuses_layout("mixtral", {.data = 5, .expert = 5}, {"4 experts", "4 or fewer"}));
  EXPECT_TRUE(refuses_layout("llama", {.data = 2, .expert = 2}, {"expert_parallel_size", "no experts"}));
}

}  // namespace
}  // namespace troupe::test
