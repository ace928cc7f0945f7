// Sequence parallelism, recomputation, offload and packing against the plain one-rank result.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "model/families/families.hpp"
#include "model/model_config.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/plan/schedule.hpp"
#include "model/plan/traffic.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

int64_t any(int64_t least, int64_t most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

Flags mesh_of(int64_t data, int64_t sequence, int64_t tensor) {
  return {{"num_processes", std::to_string(data * sequence * tensor)},
          {"sequence_parallel_size", std::to_string(sequence)},
          {"tensor_parallel_size", std::to_string(tensor)}};
}

Flags offloading(int64_t level) {
  return {{"offload_optimizer_device", level >= 1 ? "cpu" : "none"},
          {"offload_param_device", level == 2 ? "cpu" : "none"}};
}

// One step over up to 8 rows.
testing::AssertionResult has_gradients_of_one_rank(const Flags& job, const Flags& layout) {
  const Flags plain = job | gradient_step() | Flags{{"per_device_train_batch_size", "8"}};
  const Trained one = train(plain);
  const Trained many = train(plain | layout);
  const bool agree = std::abs(many.steps.at(0).loss / one.steps[0].loss - 1) <= fp32_tolerance &&
                     std::abs(many.steps[0].grad_norm / one.steps[0].grad_norm - 1) <= fp32_tolerance;
  if (!agree)
    return testing::AssertionFailure()
           << "the loss " << many.steps[0].loss << " or the norm " << many.steps[0].grad_norm << " is off";
  const Tensors start = read_tensors(job.at("model_name_or_path"));
  return tensors_near(change_between(start, many.weights), change_between(start, one.weights),
                      fp32_tolerance);
}

TEST(LongContext, AnyLayoutLengthsAndHeadsHaveTheGradientsOfOneRank) {
  EXPECT_TRUE(rc::check([] {
    const int64_t sequence = any(1, 5);
    const int64_t tensor = any(1, sequence <= 3 ? 2 : 1);
    const int64_t data = any(1, sequence * tensor <= 3 ? 2 : 1);
    const int64_t key_value_heads = any(tensor, 5);
    const int64_t group = ceil_div(sequence, key_value_heads / tensor) + any(0, 2);
    std::vector<int64_t> lengths(any(1, 6));
    for (int64_t& length : lengths) length = any(2, any(0, 1) == 0 ? 4 : 40);
    const Json config = {{"model_type", *rc::gen::element<std::string>("llama", "qwen2", "qwen3")},
                         {"num_attention_heads", key_value_heads * group},
                         {"num_key_value_heads", key_value_heads},
                         {"head_dim", 2 * any(2, 4)},
                         {"is_causal", any(0, 1) == 1},
                         {"tie_word_embeddings", any(0, 1) == 1}};
    const Flags layout = mesh_of(data, sequence, tensor) | offloading(any(0, 2)) |
                         Flags{{"zero_stage", std::to_string(any(0, 3))},
                               {"gradient_checkpointing", std::to_string(any(0, 1))},
                               {"per_device_train_batch_size", std::to_string(any(1, 3))},
                               {"gradient_accumulation_steps", "8"}};
    RC_LOG() << config << Json(layout) << Json(lengths);
    const Scratch scratch;
    const testing::AssertionResult result =
        has_gradients_of_one_rank(random_job(scratch, config, lengths), layout);
    if (!result) RC_FAIL(result.message());
  }));
}

TEST(LongContext, NonCausalRowsOfTwoTokensPerRankAndOneMore) {
  for (const int64_t ranks : {2, 8}) {
    const Scratch scratch;
    const Json config = {{"hidden_size", 512},
                         {"num_attention_heads", 8},
                         {"num_hidden_layers", 1},
                         {"is_causal", false},
                         {"initializer_range", 0.05}};
    const Flags job = random_job(scratch, config, std::vector<int64_t>(8, 2 * ranks + 1));
    EXPECT_TRUE(has_gradients_of_one_rank(job, mesh_of(1, ranks, 1))) << ranks;
    // A batch of 8 divides evenly after all, and a single row does not.
    EXPECT_TRUE(has_gradients_of_one_rank(
        job, mesh_of(1, ranks, 1) |
                 Flags{{"per_device_train_batch_size", "1"}, {"gradient_accumulation_steps", "8"}}))
        << ranks;
  }
}

TEST(LongContext, OnlyANonCausalModelSeesATokenAfterTheLastTarget) {
  for (const bool causal : {true, false}) {
    const Scratch scratch;
    const Flags job =
        random_job(scratch, {{"is_causal", causal}}, {}) | mesh_of(1, 2, 1) | Flags{{"max_steps", "1"}};
    const auto loss_with = [&](int last) {
      scratch.write("rows.jsonl", Json{{"input_ids", {1, 2, last}}, {"labels", {1, 2, -100}}}.dump());
      return train(job).steps.at(0).loss;
    };
    EXPECT_EQ(loss_with(3) == loss_with(4), causal);
  }
}

TEST(LongContext, PackedRowsDoNotSeeEachOther) {
  const Scratch scratch;
  const Flags job = random_job(scratch, Json::object(), {5, 9, 2, 14, 3, 7}) | Flags{{"max_length", "16"}};
  // Three packs hold all the rows.
  EXPECT_TRUE(has_gradients_of_one_rank(job, mesh_of(1, 2, 1) | Flags{{"packing", "true"},
                                                                      {"per_device_train_batch_size", "1"},
                                                                      {"gradient_accumulation_steps", "3"}}));
}

Flags several_steps() {
  return fixture_job("qwen3") | Flags{{"per_device_train_batch_size", "1"},
                                      {"gradient_accumulation_steps", "2"},
                                      {"learning_rate", "0.01"},
                                      {"weight_decay", "0.1"},
                                      {"max_steps", "4"},
                                      {"eval_steps", "3"},
                                      {"eval_split", "0.2"}};
}

testing::AssertionResult is_identical(const Trained& a, const Trained& b) {
  if (a.losses() == b.losses() && a.weights == b.weights) return testing::AssertionSuccess();
  return testing::AssertionFailure() << Json(a.losses()) << " and " << Json(b.losses());
}

TEST(LongContext, RecomputationChangesNoBit) {
  for (const char* bf16 : {"false", "true"}) {
    const Flags job = several_steps() | mesh_of(1, 2, 2) | Flags{{"zero_stage", "3"}, {"bf16", bf16}};
    EXPECT_TRUE(
        is_identical(train(job | Flags{{"gradient_checkpointing", "true"}}, {.delay_seed = 1}), train(job)));
  }
}

class Offloaded : public testing::TestWithParam<int> {};

TEST_P(Offloaded, ChangesNoBitWhateverTheDelays) {
  const int stage = GetParam();
  // The first step overflows, and so is skipped.
  const Flags half{{"fp16", "true"}, {"initial_scale_power", "19"}, {"hysteresis", "1"}, {"max_steps", "7"}};
  // From stage 2 on, offload makes one rank sum micro-batches in another order.
  const Flags alone{{"per_device_train_batch_size", "2"}, {"gradient_accumulation_steps", "1"}};
  for (const Flags& variant : {alone, mesh_of(2, 1, 2), mesh_of(1, 3, 1) | half}) {
    const Flags job = several_steps() | variant | Flags{{"zero_stage", std::to_string(stage)}};
    const Trained plain = train(job);
    for (int level = 1; level <= (stage == 3 ? 2 : 1); ++level) {
      SCOPED_TRACE(Json(variant).dump() + std::to_string(level));
      const Trained offloaded = train(job | offloading(level), {.delay_seed = 10 * stage + level});
      EXPECT_TRUE(is_identical(offloaded, plain));
      EXPECT_EQ(offloaded.memory[0].optimizer, 0);
      EXPECT_EQ(offloaded.memory[0].gradients == 0, stage >= 2);
      EXPECT_EQ(offloaded.memory[0].weights == 0, level == 2);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Zero, Offloaded, testing::Range(0, 4));

TEST(LongContext, RanksAllocateAndCallWhatWasPlanned) {
  for (int variant = 0; variant < 12; ++variant) {
    const Scratch scratch;
    const Flags job = random_job(scratch, {{"num_attention_heads", 8}, {"num_key_value_heads", 2}}, {11}) |
                      mesh_of(1, 3, 2) | offloading(variant % 3) |
                      Flags{{"zero_stage", std::to_string(variant % 4)},
                            {"bf16", variant < 6 ? "true" : "false"},
                            {"gradient_checkpointing", variant % 5 < 2 ? "true" : "false"},
                            {"max_steps", "1"}};
    std::mutex mutex;
    std::vector<std::vector<std::string>> made(6);
    const auto enqueue = [&](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                             const Collective& call) {
      group.enqueue(stream, call);
      const std::lock_guard lock(mutex);
      if (kind != GroupKind::batch) made[rank].push_back(name_of(kind) + describe(call));
    };
    const Trained trained = train(job, {.enqueue = enqueue});
    const Settings settings = settings_of(job);
    for (int64_t rank = 0; rank < 6; ++rank) {
      const RankPlan plan(make_model(ModelConfig::read(scratch / "model/config.json")), settings,
                          {1, 0, {11, 1, 10, 11}}, rank);
      EXPECT_EQ(trained.memory[rank], planned_memory(plan, settings)) << variant;
      // The last token is no target, so the last sequence ranks make one call below its planned size.
      if (rank >= 4) continue;
      std::vector<std::string> planned;
      const Plan step = schedule(plan.training.tape, plan.sharding, Ending::update,
                                 {.leaves_own = settings.offloads_state()});
      for (const auto& [kind, call] : planned_calls(plan.training.tape, step, plan.sharding))
        planned.push_back(name_of(kind) + describe(call));
      EXPECT_EQ(made[rank], planned) << variant;
    }
  }
}

}  // namespace
}  // namespace troupe::test
