// QLoRA under any layout is LoRA on the base that the codes decode to.

#include <gtest/gtest.h>

#include "tests/harness/quantised_model.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

class Qlora : public testing::Test {
 protected:
  // B starts at zero, so only the second step has a gradient for A.
  static Flags job_on(const std::string& family) {
    return fixture_job(family) | gradient_step() |
           Flags{{"use_peft", "true"},      {"lora_r", "2"},
                 {"lora_dropout", "0"},     {"lora_target_modules", "all-linear"},
                 {"learning_rate", "0.01"}, {"max_steps", "2"}};
  }

  static Flags on(const std::filesystem::path& model) { return {{"model_name_or_path", model}}; }

  static void expect_same(const Trained& actual, const Trained& expected) {
    EXPECT_NEAR(actual.steps.at(1).loss / expected.steps.at(1).loss, 1, fp32_tolerance);
    EXPECT_NEAR(actual.steps[1].grad_norm / expected.steps[1].grad_norm, 1, fp32_tolerance);
    EXPECT_TRUE(tensors_near(actual.weights, expected.weights, fp32_tolerance));
  }

  void expect_lora_on_decoded(const std::string& family, const std::string& name,
                              const std::vector<Flags>& layouts) {
    const QuantisedCopies copies(fixture("models") / family, scratch_.path(), scheme_named(name));
    const Trained expected = train(job_on(family) | on(copies.decoded));
    for (const Flags& layout : layouts) {
      SCOPED_TRACE(fmt::format("{} in {}, {}", family, name, testing::PrintToString(layout)));
      expect_same(train(job_on(family) | flags_for(scheme_named(name)) | layout), expected);
    }
  }

  Scratch scratch_;
};

// Rows have 32 or 44 weights, so blocks cross them, and each tensor rank's cut lies within one.
TEST_F(Qlora, IsLoraOnTheDecodedBaseUnderEveryLayout) {
  expect_lora_on_decoded("qwen2", "nested nf4", mixed_layouts());
}

TEST_F(Qlora, TakesTransposedAndFusedWeightsInEachScheme) {
  expect_lora_on_decoded("gpt2", "fp4", {{}, mixed_layouts()[4]});
  expect_lora_on_decoded("phi3", "int8", {{}, mixed_layouts()[5]});
}

TEST_F(Qlora, QuantisesExpertsWhereverTheyAre) {
  const Flags dealt_out = mixed_layouts()[4] | Flags{{"expert_parallel_size", "2"}};
  expect_lora_on_decoded("qwen3_moe", "nested fp4", {{}, dealt_out});
  expect_lora_on_decoded("gpt_oss", "nf4", {dealt_out});
  expect_lora_on_decoded("gemma4_moe", "int8", {dealt_out});
}

TEST_F(Qlora, TrainsOnAFolderWithPlainAndSavedModules) {
  for (const auto& [family, plain, saved] :
       {std::tuple{"qwen2", "k_proj", "up_proj"}, {"gpt2", "0.mlp.c_fc", "attn.c_proj"}}) {
    SCOPED_TRACE(family);
    const QuantisedCopies copies(fixture("models") / family, scratch_.path(), scheme_named("nested nf4"),
                                 plain);
    const Flags job = job_on(family) | Flags{{"lora_modules_to_save", saved}};
    const Trained expected = train(job | on(copies.decoded));
    expect_same(train(job | on(copies.stored) | mixed_layouts()[4]), expected);
    EXPECT_LT(train(job | on(copies.stored)).memory.at(0).weights, expected.memory.at(0).weights);
  }
}

}  // namespace
}  // namespace troupe::test
