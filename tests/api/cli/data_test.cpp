// `troupe data`, and `troupe generate --chat`, which shares its templates.
#include <gtest/gtest.h>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class DataCommand : public testing::Test {
 protected:
  // A model that has no weights.
  DataCommand() {
    write_json(scratch_ / "config.json", {{"model_type", "llama"},
                                          {"vocab_size", 500},
                                          {"hidden_size", 16},
                                          {"intermediate_size", 20},
                                          {"num_hidden_layers", 1},
                                          {"num_attention_heads", 2}});
  }

  static void add_tokenizer(const std::filesystem::path& folder) {
    std::filesystem::copy(fixture("tokenizers/llama3"), folder);
  }

  Ended show(std::string_view rows, const Flags& flags = {}, const Words& more = {}) const {
    Words words = command("data", Flags{{"model_name_or_path", scratch_.path()},
                                        {"dataset_name", scratch_.write("rows.jsonl", rows)}} |
                                      flags);
    words.insert(words.end(), more.begin(), more.end());
    return run_program(words);
  }

  Scratch scratch_;
};

TEST_F(DataCommand, MarksTrainedTokensAndEscapesControls) {
  add_tokenizer(scratch_.path());
  const Ended ended = show(R"({"prompt": "\u001b[2J\n", "completion": "é"})");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.output, {"rows.jsonl:1: ", R"(<|start|>\u001B[2J\n[[é<|end|>]])",
                                      "0 truncated, 0 with no target, 0 with no end token"}));
  EXPECT_EQ(ended.output.find('\x1B'), std::string::npos);
}

TEST_F(DataCommand, ShowsIdsWithoutATokenizerAndRowsThatTrainingWouldDrop) {
  const std::string_view rows = R"({"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, -100]})";
  EXPECT_TRUE(mentions(show(rows).output, {"4 tokens, 1 trained", "5 6 [[7]] 8"}));
  const Ended ended = show(rows, {{"max_length", "2"}, {"tensor_parallel_size", "2"}});
  EXPECT_EQ(ended.status, 0);
  EXPECT_TRUE(mentions(ended.output, {"truncated, dropped\n5 6\n", "1 truncated, 1 with no target"}));
  EXPECT_TRUE(mentions(ended.messages, {"training would refuse", "max_length 2"}));
}

TEST_F(DataCommand, CountsEveryRowWhateverItShows) {
  add_tokenizer(scratch_.path());
  std::string rows = R"({"text": "one two three four five six"})";
  for (const char* text : {"t", "t", "", "t", "t"}) rows += "\n" + Json{{"text", text}}.dump();
  const auto json_for = [&](const std::string& shown) {
    return Json::parse(show(rows, {{"max_length", "4"}, {"rows", shown}}, {"--json"}).output);
  };
  const Json all = json_for("all");
  ASSERT_EQ(all["rows"].size(), 5);
  const int32_t letter = Tokenizer(scratch_.path()).id_of("t").value();
  EXPECT_EQ(all["rows"][4], (Json{{"place", (scratch_ / "rows.jsonl:6").string()},
                                  {"text", "<|start|>t<|end|>"},
                                  {"input_ids", {1, letter, 0}},
                                  {"labels", {1, letter, 0}}}));
  EXPECT_EQ(all["counts"], (Json{{"format", "text"},
                                 {"rows", 6},
                                 {"tokens", 16},
                                 {"targets", 11},
                                 {"truncated", 1},
                                 {"no_target", 0},
                                 {"left_out", 1},
                                 {"no_end_token", 1}}));
  const Json few = json_for("2");
  EXPECT_EQ(few["rows"].size(), 2);
  EXPECT_EQ(few["counts"], all["counts"]);
  EXPECT_EQ(show(rows, {{"rows", "-1"}}).status, 2);
}

TEST_F(DataCommand, TrainingReportsTheCounts) {
  const Ended ended = run_program(
      command("train",
              fixture_job("llama") |
                  Flags{{"output_dir", scratch_ / "out"},
                        {"max_steps", "1"},
                        {"max_length", "2"},
                        {"dataset_name",
                         scratch_.write("rows.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [1]}")}}));
  EXPECT_EQ(ended.status, 0);
  EXPECT_TRUE(mentions(ended.messages, {"1 truncated, 1 with no target"}));
}

TEST_F(DataCommand, CountsEachSetOfAMixtureWithATemplateGivenAsText) {
  add_tokenizer(scratch_.path());
  const Json sets{
      {{"id", scratch_.write("ids.jsonl", R"({"input_ids": [1, 2]}{"input_ids": [3, 4]})")}, {"weight", 0.5}},
      {{"id", scratch_.write("pairs.csv", "q,a\nWhen?,Six.\n")},
       {"columns", Json::array({"user=q", "assistant=a"})}}};
  const Ended ended =
      run_program(command("data", {{"model_name_or_path", scratch_.path()},
                                   {"dataset_mixture", Json{{"datasets", sets}}.dump()},
                                   {"chat_template",
                                    "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
                                    "{% if add_generation_prompt %}assistant\n{% endif %}"}}));
  EXPECT_TRUE(
      mentions(ended.output, {"When?<|end|>assistant\\n[[Six.<|end|>]]", "1 of 2 rows in",
                              "ids.jsonl, as input_ids: 2 tokens", "pairs.csv, as user and assistant"}))
      << ended.messages;
}

TEST_F(DataCommand, TakesHeldOutRowsFromTheTestSplitOrSaysThatThereIsNone) {
  scratch_.write("set/data/train-00000-of-00001.jsonl", R"({"input_ids": [1, 2]})");
  const Flags flags{{"dataset_name", scratch_ / "set"}, {"eval_strategy", "epoch"}};
  EXPECT_TRUE(mentions(show("", flags).messages, {"no split 'test'", "'train'", "eval_split"}));
  scratch_.write("set/data/test-00000-of-00001.jsonl", R"({"input_ids": [3, 4, 5]})");
  EXPECT_TRUE(mentions(show("", flags).output, {"Held out: 1 rows", "3 tokens"}));
}

TEST_F(DataCommand, ShowsWhatEachObjectiveReads) {
  add_tokenizer(scratch_.path());
  const std::string_view pair = R"({"prompt": "1\n", "chosen": "2", "rejected": "3", "margin": 0.5})";
  const auto text_for = [&](const char* objective) { return show(pair, {{"objective", objective}}).output; };
  EXPECT_TRUE(mentions(text_for("dpo"), {":1: chosen, 5 tokens, 2 trained", R"(1\n[[2<|end|>]])",
                                         ":1: rejected", R"(1\n[[3<|end|>]])", "1 rows"}));
  EXPECT_TRUE(mentions(text_for("kto"), {":1: desirable", ":1: undesirable", "[[3<|end|>]]"}));
  EXPECT_TRUE(mentions(text_for("reward"), {"Scored tokens", "chosen, 5 tokens, margin 0.5", "[["}));
  EXPECT_TRUE(
      mentions(text_for("grpo"), {"3 tokens, with the columns chosen, rejected, margin", "<|start|>1\\n\n"}));
  const auto json_for = [&](const char* objective) {
    return Json::parse(show(pair, {{"objective", objective}}, {"--json"}).output).at("rows");
  };
  EXPECT_EQ(json_for("dpo").at(0).at("rejected").at("text"), "<|start|>1\n3<|end|>");
  EXPECT_EQ(json_for("kto").at(1).at("label"), false);
  EXPECT_EQ(json_for("reward").at(0).at("margin"), 0.5);
  EXPECT_EQ(json_for("grpo").at(0).at("columns"), Json::parse(pair));
}

TEST_F(DataCommand, GenerateChatContinuesTheTemplatedPrompt) {
  const std::string model = random_job(scratch_, {{"vocab_size", 500}}, {2}).at("model_name_or_path");
  add_tokenizer(model);
  const auto generate = [&](const Words& more) {
    Words words{"generate", "--model_name_or_path", model, "--max_new_tokens", "6", "--json"};
    words.insert(words.end(), more.begin(), more.end());
    return run_program(words);
  };
  EXPECT_TRUE(mentions(generate({"--prompt", "ebb", "--chat"}).messages, {"chat template"}));
  scratch_.write("model/chat_template.jinja",
                 "<|start|>{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
                 "{% if add_generation_prompt %}Answer:{% endif %}");
  const Ended chat = generate({"--prompt", "ebb", "--chat"});
  ASSERT_EQ(chat.status, 0) << chat.messages;
  EXPECT_EQ(chat.output, generate({"--prompt", "ebb<|end|>Answer:"}).output);
  EXPECT_NE(chat.output, generate({"--prompt", "ebb"}).output);
}

}  // namespace
}  // namespace troupe::test
