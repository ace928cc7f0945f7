// Offloaded activations change no bit, and tiles only the order of sums.

#include <gtest/gtest.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/harness/model_copy.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

Flags deep_job(const Scratch& scratch) {
  return random_job(scratch, {{"num_hidden_layers", 5}, {"num_attention_heads", 4}, {"mlp_bias", true}},
                    {50, 2, 17, 33, 9, 16, 41}) |
         gradient_step() | Flags{{"learning_rate", "0.05"}, {"max_steps", "2"}};
}

Flags dropping_adapter() {
  return {
      {"use_peft", "true"}, {"lora_r", "2"}, {"lora_target_modules", "all-linear"}, {"lora_dropout", "0.3"}};
}

TEST(ActivationOffloading, ChangesNoBitUnderMixedLayoutsAndDelays) {
  const Scratch scratch;
  const Flags job = deep_job(scratch);
  const std::vector<Flags> layouts = mixed_layouts();
  uint64_t seed = 0;
  for (const Flags& layout : {layouts[0], layouts[4], layouts[5]}) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Flags kept = job | layout | Flags{{"gradient_checkpointing", "true"}} |
                       (seed % 2 == 0 ? Flags{} : dropping_adapter() | Flags{{"mlp_tile_size", "32"}});
    const Trained plain = train(kept);
    const Trained offloaded = train(kept | Flags{{"activation_offloading", "true"}}, {.delay_seed = ++seed});
    EXPECT_EQ(offloaded.losses(), plain.losses());
    EXPECT_EQ(offloaded.weights, plain.weights);
    EXPECT_GT(offloaded.memory.at(0).offloaded, plain.memory.at(0).offloaded);
  }
}

// With a slow copy, compute would overwrite what is yet to be stored, or read what is yet to arrive.
TEST(ActivationOffloading, ComputeWaitsForASlowCopyAndTheCopyForSlowCompute) {
  const Scratch scratch;
  const Flags job = deep_job(scratch) | Flags{{"gradient_checkpointing", "true"}, {"max_steps", "1"}};
  const Trained plain = train(job);
  for (const auto& [slow, pause] : {std::pair{"activation offload", 5000}, {"compute", 100}}) {
    std::atomic<int> pauses = 0;
    const auto hold_back = [&, name = slow, time = pause](int64_t /*rank*/, std::string_view stream) {
      if (stream != name) return;
      ++pauses;
      std::this_thread::sleep_for(std::chrono::microseconds(time));
    };
    EXPECT_EQ(train(job | Flags{{"activation_offloading", "true"}}, {.before_work = hold_back}).weights,
              plain.weights);
    EXPECT_GT(pauses, 0) << slow;
  }
}

TEST(MlpTiles, GiveTheUntiledResultUnderEveryLayout) {
  const Scratch scratch;
  const Flags full = deep_job(scratch) | gradient_step();
  const Tensors start = read_tensors(scratch / "model");
  const Tensors change = change_between(start, train(full).weights);
  const Flags adapted = full | dropping_adapter() | Flags{{"learning_rate", "0.05"}, {"max_steps", "3"}};
  const Tensors factors = train(adapted).weights;
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Flags tiled = layout | Flags{{"mlp_tile_size", "17"}};
    EXPECT_TRUE(tensors_near(change_between(start, train(full | tiled).weights), change, fp32_tolerance));
    EXPECT_TRUE(tensors_near(train(adapted | tiled).weights, factors, fp32_tolerance));
  }
}

TEST(MlpTiles, ServePlainMlpsNormsAfterThemAndDropoutWithin) {
  for (const std::string model : {"gpt2", "bert", "modernbert", "gemma2"}) {
    SCOPED_TRACE(model);
    const Scratch scratch;
    const Flags job =
        fixture_job(model) | gradient_step() |
        Flags{{"model_name_or_path", copy_model(model, scratch / "model", {{"mlp_dropout", 0.25}})}};
    const Tensors expected = gradients_in(model, train(job).weights);
    for (const char* offloads : {"false", "true"}) {
      const Trained tiled = train(job | Flags{{"mlp_tile_size", "16"},
                                              {"gradient_checkpointing", offloads},
                                              {"activation_offloading", offloads}});
      EXPECT_TRUE(tensors_near(gradients_in(model, tiled.weights), expected, fp32_tolerance));
    }
  }
}

TEST(MlpTiles, ServePackedWeights) {
  const Scratch scratch;
  const Flags job = deep_job(scratch) | dropping_adapter() | Flags{{"load_in_4bit", "true"}};
  EXPECT_TRUE(tensors_near(train(job | mixed_layouts()[4] | Flags{{"mlp_tile_size", "16"}}).weights,
                           train(job).weights, fp32_tolerance));
}

// The large micro-batch has three tiles of dropped inputs, and the small ones have one.
TEST(AdapterDropout, HasTheSameMasksInEachOfItsTiles) {
  const Scratch scratch;
  const Flags job = random_job(scratch, {{"num_hidden_layers", 1}}, std::vector<int64_t>(170, 100)) |
                    gradient_step() | dropping_adapter() |
                    Flags{{"learning_rate", "0.5"}, {"max_steps", "2"}};
  const auto factors = [&](const char* rows, const char* steps, const Flags& more) {
    return train(job | Flags{{"per_device_train_batch_size", rows}, {"gradient_accumulation_steps", steps}} |
                 more)
        .weights;
  };
  const Tensors expected = factors("17", "10", {});
  EXPECT_TRUE(tensors_near(factors("170", "1", {{"keep_activations", "true"}}), expected, fp32_tolerance));
  EXPECT_TRUE(
      tensors_near(factors("170", "1", {{"mlp_tile_size", "8500"}, {"gradient_checkpointing", "true"}}),
                   expected, fp32_tolerance));
}

}  // namespace
}  // namespace troupe::test
