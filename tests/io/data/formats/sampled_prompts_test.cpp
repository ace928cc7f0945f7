// Prompts for GRPO, and the columns that go with them.
#include "tests/io/data/formats/goal_rows.hpp"

namespace troupe::test {
namespace {

class SampledPrompts : public GoalRows {
 protected:
  SampledPrompts() {
    request.goal = Goal::grpo;
    request.max_completion_length = 10;
  }
};

TEST_F(SampledPrompts, KeepEveryColumnAsItIsSpelled) {
  EXPECT_EQ(
      texts_of(R"({"Prompt": "When?", "Gold Answer": [6, null], "label": 0, "weight": 2, "context": "x"})"),
      Texts{"When?|<|end|>"});
  EXPECT_EQ(notes.at(0),
            Json::parse(
                R"({"prompt": "When?", "Gold Answer": [6, null], "label": 0, "weight": 2, "context": "x"})"));
  EXPECT_TRUE(refuses_file(R"({"prompt": "a", "completions": []})", {":1", "'completions'", "rename"}));
  request.columns = {"prompt=prompts"};
  read_with_notes(R"({"prompts": "a"})");
  EXPECT_EQ(notes.at(0), (Json{{"prompt", "a"}}));
}

TEST_F(SampledPrompts, BecomeMessagesThatEndWithTheGenerationPrompt) {
  for (const char* row :
       {R"({"prompt": [{"from": "human", "value": "When?"}], "system": "Be brief."})",
        R"({"user": "When?", "system": "Be brief."})",
        R"({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "When?"},
                                           {"role": "assistant", "content": "Six."}]})"}) {
    EXPECT_EQ(texts_of(row), Texts{"system:\nBe brief.<|end|>user:\nWhen?<|end|>assistant:\n|<|end|>"});
    EXPECT_EQ(notes.at(0).at("prompt"), Json::array({turn("system", "Be brief."), turn("user", "When?")}));
  }
  scratch.write("tokenizer_config.json", "{}");
  read(R"({"user": "When?"})");
  EXPECT_EQ(counts.end_targets, Ids{end_id});
}

TEST_F(SampledPrompts, AreCutOnlyWhenAsked) {
  const std::string row = R"({"prompt": "1\n2\n3\n"})";
  request.positions = 16;
  EXPECT_EQ(read(row).at(0).ids.size(), 7);
  request.positions = 15;
  EXPECT_TRUE(refuses_file(row, {":1", "6 tokens", "max_completion_length 10", "15 positions"}));
  request.positions = 0;
  request.max_length = 6;
  EXPECT_TRUE(refuses_file(row, {":1", "no room", "max_prompt_length"}));
  request.max_prompt_length = 2;
  EXPECT_EQ(texts_of(row), Texts{"3\n|<|end|>"});
  EXPECT_EQ(notes.at(0).at("prompt"), "1\n2\n3\n");
}

TEST_F(SampledPrompts, AreHeldOutWhateverTheirColumns) {
  hold_out(R"({"prompt": "a", "id": 1})");
  EXPECT_EQ(texts_of(R"({"prompt": "a", "id": 2}{"prompt": "b"}{"prompt": "c", "split": "test"})"),
            Texts{"b|<|end|>"});
  EXPECT_TRUE(has_warned({"left out 2 of 3", "held out"}));
}

#ifdef TROUPE_ARROW_MODULE
TEST_F(SampledPrompts, KeepTheColumnsOfAParquetFile) {
  request.arrow_module = TROUPE_ARROW_MODULE;
  request.columns = {"prompt=text"};
  dataset_path = fixture("datasets/marked.parquet");
  EXPECT_EQ(Json::parse(read_store().read_note(1)),
            Json::parse(R"({"prompt": "c", "text": "c", "split": null, "Weight": 0.5})"));
  // Its binary values are damaged, and must not be read.
  dataset_path = fixture("datasets/pictures.parquet");
  request.ignored_columns = {"image"};
  EXPECT_EQ(read_store().rows(), 2);
}
#endif

}  // namespace
}  // namespace troupe::test
