// What a job may trade memory for must not change its result.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

const Flags two_tensor_ranks{{"num_processes", "2"}, {"tensor_parallel_size", "2"}, {"max_steps", "2"}};

TEST(SpeedSettings, KeepingActivationsTakesMemoryAndChangesNoBit) {
  const Flags lora{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}, {"lora_dropout", "0.2"}};
  for (const Flags& model : {fixture_job("qwen3"), fixture_job("gpt2"), fixture_job("llama") | lora}) {
    const Flags job = model | two_tensor_ranks;
    const Trained rebuilt = train(job);
    const Trained kept = train(job | Flags{{"keep_activations", "true"}});
    EXPECT_TRUE(kept.weights == rebuilt.weights);
    EXPECT_GT(kept.memory[0].activations, rebuilt.memory[0].activations);

    const Flags checkpointed = job | Flags{{"gradient_checkpointing", "true"}};
    EXPECT_EQ(train(checkpointed | Flags{{"keep_activations", "true"}}).memory, train(checkpointed).memory);
  }
}

// With a tied head, the first chunk overwrites the gradient to which the others and the embedding add.
TEST(SpeedSettings, TheHeadsChunksChangeOnlyRounding) {
  const Scratch scratch;
  const Flags job = random_job(scratch, {{"tie_word_embeddings", true}}, {40, 3, 21, 60}) | two_tensor_ranks |
                    Flags{{"optim", "sgd"}, {"learning_rate", "0.5"}};
  const Tensors start = read_tensors(scratch / "model");
  const Trained whole = train(job);
  const Trained chunked = train(job | Flags{{"head_chunk_size", "16"}});
  EXPECT_TRUE(
      tensors_near(change_between(start, chunked.weights), change_between(start, whole.weights), 1e-5));
  EXPECT_FALSE(chunked.weights == whole.weights);
}

}  // namespace
}  // namespace troupe::test
