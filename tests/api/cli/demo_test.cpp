#include <gtest/gtest.h>

#include "tests/harness/program.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

TEST(Demo, LearnsItsTaskAndLeavesAModelThatGenerates) {
  const Scratch scratch;
  const Ended demo = run_program({"demo", "--output_dir", scratch / "model", "--json"});
  ASSERT_EQ(demo.status, 0) << demo.messages;
  EXPECT_GE(Json::parse(demo.output)["right"], 190);

  const Ended generated = run_program({"generate", "--model_name_or_path", scratch / "model", "--prompt",
                                       "9 May 1950 = ", "--prompt", "24.12.2031 = "});
  EXPECT_EQ(generated.output, "1950-05-09\n2031-12-24\n") << generated.messages;
}

TEST(Generate, TakesIdsForAModelWithNoTokenizer) {
  const Flags flags{{"model_name_or_path", fixture("models/qwen2")}, {"max_new_tokens", "3"}};
  EXPECT_EQ(run_program(command("generate", flags | Flags{{"input_ids", "3,41,18,56,29"}})).output,
            "57 50 57 \n");
  const Ended refused = run_program(command("generate", flags | Flags{{"prompt", "Hello"}}));
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(mentions(refused.messages, {"tokenizer.json"}));
}

TEST(Help, ListsTheSettingsWithTheirDefaults) {
  const Ended help = run_program({"train", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_TRUE(mentions(help.output, {"Layout:", "--tensor_parallel_size", "[5e-05]"}));
}

}  // namespace
}  // namespace troupe::test
