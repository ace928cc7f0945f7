// Several sources in one store, and the advice for rows of no known format.
#include <fmt/core.h>

#include <set>

#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

class Mixing : public DatasetTest {
 protected:
  DataSource& add(const std::string& name, std::string_view rows) {
    return request.sources.emplace_back(DataSource{name, {scratch.write(name, rows)}});
  }

  static std::string numbered_rows(int count) {
    std::string rows;
    for (int row = 0; row < count; ++row) rows += fmt::format("{{\"input_ids\": [1, {}]}}\n", row);
    return rows;
  }
};

TEST_F(Mixing, AWeightTakesItsShareOfTheRowsByTheSeed) {
  add("ids.jsonl", numbered_rows(39)).weight = 0.25;
  add("texts.txt", "one\ntwo\n");
  const Rows rows = rows_of(read_sources());
  ASSERT_EQ(rows.size(), 9 + 2);
  std::set<Ids> distinct;
  for (const Row& row : rows) distinct.insert(row.ids);
  EXPECT_EQ(distinct.size(), rows.size());
  EXPECT_EQ(counts.format, "input_ids; text");
  EXPECT_EQ(counts.sources.at(0).rows_in_files, 39);
  EXPECT_EQ(counts.sources.at(0).tokens, 18);
  EXPECT_EQ(counts.sources.at(1).tokens, counts.tokens - 18);
  EXPECT_TRUE(
      mentions(places.describe({0, 10}), {fmt::format("ids.jsonl:{};", rows[0].ids[1] + 1), "texts.txt:2"}));
  EXPECT_EQ(rows_of(read_sources()), rows);
  request.mixture_seed = 1;
  EXPECT_NE(rows_of(read_sources()), rows);
}

TEST_F(Mixing, AWeightThatTakesNoRowIsReported) {
  add("ids.jsonl", numbered_rows(3)).weight = 0.25;
  EXPECT_TRUE(refuses([&] { read_sources(); }, {"no rows", "ids.jsonl", "raise a weight"}));
  add("more.jsonl", numbered_rows(1));
  EXPECT_EQ(read_sources().rows(), 1);
  EXPECT_TRUE(mentions(warnings.at(0), {"ids.jsonl", "none of its 3 rows"}));
}

TEST_F(Mixing, EachSetHasItsOwnColumns) {
  const Rows expected = read(R"({"text": "a"}{"text": "b"})");
  request.sources.clear();
  add("a.jsonl", R"({"prompt": "p", "completion": "c", "text": "a", "weight": 2})").columns = {"text"};
  add("b.jsonl", R"({"body": "b", "text": "other"})").columns = {"text=body"};
  EXPECT_EQ(rows_of(read_sources()), expected);
  request.sources[0].columns.emplace_back("tools");
  EXPECT_TRUE(refuses([&] { read_sources(); }, {"a.jsonl has no column 'tools'", "'prompt', 'completion'"}));
}

TEST_F(Mixing, ChosenColumnsDoNotHideASplit) {
  add("a.jsonl", R"({"text": "a", "split": "test"}{"text": "b", "split": "train"})").columns = {"text"};
  EXPECT_EQ(read_sources().rows(), 1);
}

TEST_F(Mixing, ATestSplitMayBeTrainedOnPurpose) {
  add("a.jsonl", R"({"text": "a", "split": "test"})").is_test_split = true;
  EXPECT_EQ(read_sources().rows(), 1);
}

TEST_F(Mixing, AdviceUsesTheChatTemplateAndNamesPreferenceData) {
  const std::string_view pair = R"({"question": "When?", "answer": "Six."})";
  EXPECT_TRUE(refuses_file(pair, {"prompt=question completion=answer"}));
  request.model_folder = write_patched(scratch, "llama3", "{}");
  scratch.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
  scratch.write("chat_template.jinja",
                "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
                "{% if add_generation_prompt %}assistant:{% endif %}");
  EXPECT_TRUE(refuses_file(pair, {"user=question assistant=answer"}));
  EXPECT_TRUE(
      refuses_file(R"({"prompt": "When?", "chosen": "Six.", "rejected": "No."})", {"preference data"}));
  const Rows expected = read(R"({"prompt": [{"role": "user", "content": "When?"}],)"
                             R"( "completion": [{"role": "assistant", "content": "Six."}]})");
  request.columns = {"user=question", "assistant=answer"};
  EXPECT_EQ(read(pair), expected);
}

}  // namespace
}  // namespace troupe::test
