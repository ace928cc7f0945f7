// RMSprop, the one optimizer with a single moment: against transformers, and under every layout.

#include <gtest/gtest.h>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

class Rmsprop : public testing::Test {
 protected:
  Rmsprop() {
    for (const auto& setting : expected_["settings"].items()) {
      job_[setting.key()] =
          setting.value().is_string() ? setting.value().get<std::string>() : setting.value().dump();
    }
  }

  const Json expected_ = read_json_object(fixture("models/qwen3/rmsprop.json"));
  Flags job_ = fixture_job("qwen3");
};

TEST_F(Rmsprop, TakesTheStepsOfTransformers) {
  const Trained trained = train(job_);
  const Json& steps = expected_["steps"];
  ASSERT_EQ(trained.steps.size(), steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(trained.steps[i].loss / steps[i]["loss"].get<double>(), 1, fp32_tolerance) << i;
    EXPECT_NEAR(trained.steps[i].grad_norm / steps[i]["grad_norm"].get<double>(), 1, fp32_tolerance) << i;
  }
}

TEST_F(Rmsprop, EveryLayoutTakesTheStepsOfOneRank) {
  const Flags job = job_ | Flags{{"per_device_train_batch_size", "7"}, {"max_steps", "4"}};
  const Trained one_rank = train(job);
  for (const Flags& layout : mixed_layouts()) {
    const Trained many = train(job | layout);
    ASSERT_EQ(many.steps.size(), one_rank.steps.size());
    for (size_t i = 0; i < many.steps.size(); ++i)
      EXPECT_NEAR(many.steps[i].loss / one_rank.steps[i].loss, 1, fp32_tolerance)
          << testing::PrintToString(layout);
  }
}

// Two data ranks' sum has one order, and without clipping nothing else depends on how it is shared out.
TEST_F(Rmsprop, HasTheSameBitsInMixedPrecisionAtEveryStageAndWithOffload) {
  const Flags job = job_ | Flags{{"bf16", "true"},
                                 {"num_processes", "2"},
                                 {"per_device_train_batch_size", "2"},
                                 {"max_steps", "3"},
                                 {"max_grad_norm", "0"}};
  const Trained plain = train(job);
  EXPECT_FALSE(plain.weights == train(job | Flags{{"learning_rate", "0"}}).weights);
  for (const char* stage : {"1", "2", "3"}) {
    for (const char* device : {"none", "cpu"}) {
      const Flags layout{{"zero_stage", stage}, {"offload_optimizer_device", device}};
      EXPECT_TRUE(train(job | layout).weights == plain.weights) << stage << device;
    }
  }
}

}  // namespace
}  // namespace troupe::test
