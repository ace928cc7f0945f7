// What each format of row becomes, and which rows are refused.
#include <fmt/format.h>
#include <rapidcheck.h>

#include <algorithm>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

class DatasetRows : public DatasetTest {
 protected:
  // The row for a text whose first `masked` tokens are not predicted.
  Row row_for(std::string_view text, size_t masked = 0) const {
    Row row{tokenizer.encode(text), tokenizer.encode(text)};
    std::fill_n(row.labels.begin(), masked, ignored_label);
    return row;
  }

  Tokenizer tokenizer{request.model_folder};
};

TEST_F(DatasetRows, TextGetsOneFirstAndOneLastToken) {
  const Rows rows = read(R"({"text": "the tide"}
                            {"text": "the tide<|end|>"})");
  const Row tide = row_for("the tide<|end|>");
  EXPECT_EQ(rows, (Rows{tide, tide}));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatasetRows, TemplatedTextGetsNoSecondFirstToken) {
  EXPECT_EQ(read(R"({"text": "<|start|>the tide"})"), Rows{row_for("the tide<|end|>")});
  EXPECT_EQ(read(R"({"prompt": "<|start|>Answer:", "completion": " 42"})"),
            read(R"({"prompt": "Answer:", "completion": " 42"})"));
}

TEST_F(DatasetRows, AlpacaRowsGetAPlainPromptWithoutATemplate) {
  const Rows rows = read(R"({"instruction": "Add.", "input": "2 2", "output": "4"}
                            {"instruction": "Count.", "input": "", "output": "1"})");
  EXPECT_TRUE(mentions(counts.format, {"Alpaca", "no chat template"}));
  EXPECT_EQ(rows, read(R"({"prompt": "Instruction:\nAdd.\n\nInput:\n2 2\n\nResponse:\n", "completion": "4"}
                          {"prompt": "Instruction:\nCount.\n\nResponse:\n", "completion": "1"})"));
}

TEST_F(DatasetRows, ANamedTextFieldWinsAndGetsALastToken) {
  request.text_field = "body";
  EXPECT_EQ(read(R"({"body": "the tide", "text": "unused", "prompt": "a", "completion": "b"})"),
            Rows{row_for("the tide<|end|>")});
  EXPECT_TRUE(refuses_file(R"({"bodies": "a", "prompt": "a", "completion": "b"})", {"'body'", "'bodies'"}));
  request.text_field = "text";
  EXPECT_EQ(read(R"({"text": "the tide", "prompt": "a", "completion": "b"})"),
            Rows{row_for("the tide<|end|>")});
  EXPECT_EQ(read(R"({"prompt": "a", "completion": "b"})").size(), 1);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatasetRows, OnlyTheCompletionIsPredicted) {
  const std::string_view line = R"({"prompt": "Answer:", "completion": " 42", "text": "unused"})";
  EXPECT_EQ(read(line), Rows{row_for("Answer: 42<|end|>", tokenizer.encode("Answer:").size())});
  request.completion_only_loss = false;
  EXPECT_EQ(read(line), Rows{row_for("Answer: 42<|end|>")});
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatasetRows, EveryByteOfTheCompletionIsInATrainedToken) {
  EXPECT_TRUE(rc::check([&] {
    const std::string whole = "Is it good? Answer: the ferry leaves aboard now";
    const size_t seam = *rc::gen::inRange<size_t>(1, whole.size() - 1);
    const Row row = read(fmt::format(R"({{"prompt": "{}", "completion": "{}"}})", whole.substr(0, seam),
                                     whole.substr(seam)))
                        .at(0);
    Ids trained = row.labels;
    std::erase(trained, ignored_label);
    RC_ASSERT(row.ids == tokenizer.encode(whole + "<|end|>"));
    RC_ASSERT(tokenizer.decode(trained).ends_with(whole.substr(seam) + "<|end|>"));
    // At most the prompt's last word comes along.
    const size_t last_word = whole.rfind(' ', seam - 1);
    RC_PRE(last_word != std::string::npos);
    RC_ASSERT((whole.substr(last_word) + "<|end|>").ends_with(tokenizer.decode(trained)));
  }));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatasetRows, LabelsAndMasksAreCombined) {
  request.model_folder = scratch / "absent";
  const Rows rows = read(R"({"input_ids": [0, 499, 7]}
      {"input_ids": [5, 6, 7], "labels": [-100, 9, 7], "loss_mask": [1, 1.0, 0]}
      {"input_ids": [5, 6, 7, 8], "labels": null, "completion_mask": [0, 0, 1, 1], "assistant_masks": [true, true, true, false]})");
  EXPECT_EQ(rows, (Rows{{{0, 499, 7}, {0, 499, 7}},
                        {{5, 6, 7}, {-100, 9, -100}},
                        {{5, 6, 7, 8}, {-100, -100, 7, -100}}}));
  request.completion_only_loss = false;
  EXPECT_EQ(read(R"({"input_ids": [5, 6], "completion_mask": [0, 0]})"), (Rows{{{5, 6}, {5, 6}}}));
}

TEST_F(DatasetRows, TruncationKeepsTheStartAndMayCutTheLastToken) {
  const Ids ids = tokenizer.encode("the tide");
  request.max_length = std::ssize(ids);
  EXPECT_EQ(read(R"({"text": "the tide"})"), (Rows{{ids, ids}}));
}

TEST_F(DatasetRows, RowsWithNoTargetAreDroppedWithOneWarning) {
  request.max_length = 2;
  const Rows rows = read(R"({"input_ids": [1, 2, 3]}
                            {"input_ids": [1, 2, 3], "labels": [-100, -100, 3]}
                            {"input_ids": [1]}
                            {"input_ids": []})");
  EXPECT_EQ(rows, (Rows{{{1, 2}, {1, 2}}}));
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], {"3 of 4 rows", "rows.jsonl:2", "max_length 2"}));
  EXPECT_TRUE(
      refuses_file(R"({"prompt": "a long prompt", "completion": "!"})", {"rows.jsonl:1", "max_length 2"}));
}

TEST_F(DatasetRows, RefusesIdsAndLabelsOutOfRange) {
  request.max_length = 2;
  for (const std::string value : {"500", "-1", "4294967297", "18446744073709551516", "1.5", "null", "true"}) {
    EXPECT_TRUE(refuses_file("\n{\"input_ids\": [1, 2, " + value + "]}",
                             {"rows.jsonl:2", "input_ids[2] is " + value, "500"}));
    EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 2], "labels": [1, )" + value + "]}",
                             {"rows.jsonl:1", "labels[1] is " + value, "500", "-100"}));
  }
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, -100]})", {"input_ids[1] is -100"}));
}

TEST_F(DatasetRows, RefusesATokenizerLargerThanTheModel) {
  request.vocabulary_size = 100;
  const std::string id = std::to_string(tokenizer.encode("Question").back());
  EXPECT_TRUE(refuses_file(R"({"text": "Question"})", {"rows.jsonl:1", "id " + id, "'Question'", "100"}));
}

TEST_F(DatasetRows, RefusesColumnsOfTheWrongShape) {
  EXPECT_TRUE(
      refuses_file(R"({"input_ids": [1, 2], "labels": [1]})", {"rows.jsonl:1", "length 1", "length 2"}));
  EXPECT_TRUE(
      refuses_file(R"({"input_ids": [1, 2], "assistant_masks": [1, 2]})", {"assistant_masks[1] is 2"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": "1 2"})", {"'input_ids'", "\"1 2\"", "list"}));
  EXPECT_TRUE(refuses_file(R"({"text": 12})", {"'text' is 12", "string"}));
  EXPECT_TRUE(refuses_file(R"({"question": "a", "answer": "b"})", {"'question'", "dataset_text_field"}));
  EXPECT_TRUE(refuses_file("{\"text\": \"a\"}\n{\"text\": null}", {"rows.jsonl:2", "'text' (null)"}));
  EXPECT_TRUE(refuses_file("{\"text\": \"a\"}\n{\"input_ids\": [1, 2]}", {"rows.jsonl:2", "same format"}));
}

TEST_F(DatasetRows, PaddingIsStrippedWhereverItLies) {
  EXPECT_TRUE(rc::check([&] {
    auto ids = *rc::gen::container<Ids>(rc::gen::inRange(0, 500));
    ids.insert(ids.end(), {0, 0});
    Ids padded(*rc::gen::inRange(0, 4));
    Ids mask = padded;
    padded.insert(padded.end(), ids.begin(), ids.end());
    mask.resize(padded.size(), 1);
    padded.resize(padded.size() + *rc::gen::inRange(0, 4));
    mask.resize(padded.size());
    request.max_length = std::ssize(ids);
    RC_ASSERT(read(fmt::format(R"({{"input_ids": [{}], "attention_mask": [{}]}})", fmt::join(padded, ","),
                               fmt::join(mask, ","))) == (Rows{{ids, ids}}));
  }));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]})",
                           {"rows.jsonl:1", "attention_mask[1]"}));
}

TEST_F(DatasetRows, TextIsCutToTheModelsPositionsAndIdsAreRefused) {
  request.positions = 3;
  EXPECT_EQ(read(R"({"text": "one two three four"})").at(0).ids.size(), 3);
  const std::string_view line = R"({"input_ids": [1, 2, 3, 4]})";
  EXPECT_TRUE(refuses_file(line, {"rows.jsonl:1", "4 tokens", "3 positions", "max_length"}));
  request.max_length = 3;
  EXPECT_EQ(read(line), (Rows{{{1, 2, 3}, {1, 2, 3}}}));
}

TEST_F(DatasetRows, ListsMayBeJsonText) {
  EXPECT_EQ(read(R"({"input_ids": "[1, 2]", "labels": " [-100, 3]", "attention_mask": ""})"),
            (Rows{{{1, 2}, {-100, 3}}}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": "[1 2]"})", {"rows.jsonl:1", "[1 2]", "json.dumps"}));
}

TEST_F(DatasetRows, HeadersMatchInAnyCaseUnlessTwoDo) {
  const Rows clean = read(R"({"prompt": "a", "completion": " b"})");
  EXPECT_EQ(read(R"({" PROMPT": "a", "Completion ": " b"})"), clean);
  EXPECT_EQ(read(R"({"Prompt": "unused", "prompt": "a", "completion": " b"})"), clean);
  EXPECT_TRUE(refuses_file(R"({"Text": "a", "TEXT": "b"})", {"rows.jsonl:1", "'Text'", "'TEXT'"}));
  EXPECT_TRUE(refuses_file(R"({"text": "a", "text": "b"})", {"rows.jsonl:1", "both"}));
}

TEST_F(DatasetRows, MappedColumnsDecideTheFormat) {
  const Rows pair = read(R"({"prompt": "a", "completion": " b"})");
  const std::string_view line = R"({"Question": "a", "answer": " b", "prompt": "c", "input_ids": [1, 2]})";
  request.columns = {"prompt=question", "completion=answer"};
  EXPECT_EQ(read(line), pair);
  request.columns = {"text=prompt"};
  EXPECT_EQ(read(line), Rows{row_for("c<|end|>")});
  request.columns = {"prompt=completion", "completion=prompt"};
  EXPECT_EQ(read(R"({"completion": "a", "prompt": " b"})"), pair);
}

TEST_F(DatasetRows, RefusesMappingsThatDoNotFit) {
  const std::string_view line = R"({"id": "7", "question": "a", "answer": "b"})";
  EXPECT_TRUE(refuses_file(line, {"rows.jsonl:1", "'id'", "prompt=question completion=answer"}));
  request.columns = {"question=prompt"};
  EXPECT_TRUE(refuses_file(line, {"question=prompt", "first", "completion"}));
  request.columns = {"text=qestion"};
  EXPECT_TRUE(refuses_file(line, {"rows.jsonl:1", "'qestion'", "'question'"}));
  request.columns = {"text"};
  EXPECT_TRUE(refuses_file(line, {"dataset_columns", "prompt=question"}));
  request.columns = {"text=question", "text=answer"};
  EXPECT_TRUE(refuses_file(line, {"'text' twice"}));
  request.columns = {"prompt=question"};
  EXPECT_TRUE(refuses_file(R"({"question": "a", "text": "b"})", {"rows.jsonl:1", "'completion'"}));
}

TEST_F(DatasetRows, UnusedColumnsMayBeDeepOrWide) {
  std::string wide;
  for (int key = 0; key < 5000; ++key) wide += fmt::format(R"("{}": [0], )", key);
  EXPECT_EQ(read(R"({"deep": )" + repeated(R"({"a": [)", 100'000) + repeated(R"(], "b": 1})", 100'000) +
                 R"(, "wide": {)" + wide + R"("": 0}, "input_ids": [1, 2]})"),
            (Rows{{{1, 2}, {1, 2}}}));
}

TEST_F(DatasetRows, AMappedHeaderIsFoundBelowATitle) {
  const Rows clean = read(R"({"prompt": "a", "completion": " b"})");
  dataset_path = scratch / "rows.csv";
  request.columns = {"prompt=ask", "completion=reply"};
  EXPECT_EQ(read("Tides,2024\nAsk,Reply\na, b\n"), clean);
}

TEST_F(DatasetRows, PlacesTellRowsOnOneLineApart) {
  read(R"([{"input_ids": [1, 2]}, {"input_ids": [1]}, {"input_ids": [1, 3]}, {"input_ids": [1, 4]}])");
  EXPECT_TRUE(places.describe({2, 1}).ends_with("rows.jsonl:1 (row 3), 1 (row 4)"))
      << places.describe({2, 1});
  EXPECT_EQ(RowPlaces::decode(places.encode()).describe({2, 1}), places.describe({2, 1}));
}

TEST_F(DatasetRows, FaultsAreCounted) {
  request.max_length = 4;
  const std::string_view rows = R"({"input_ids": [5, 6, 7, 9]}
                                   {"input_ids": [5, 9, 7]}
                                   {"input_ids": [5, 6, 7, 8, 9]}
                                   {"input_ids": [5, 6, 7, 9], "labels": [5, 6, 7, -100]}
                                   {"input_ids": [5]})";
  read(rows);
  EXPECT_EQ(counts.faults(), "1 truncated, 1 with no target");
  request.end_ids = {9};
  read(rows);
  EXPECT_EQ(counts.faults(), "1 truncated, 1 with no target, 2 with no end token");
}

TEST_F(DatasetRows, TextNeedsATokenizerWithALastToken) {
  request.model_folder = scratch.path();
  EXPECT_TRUE(refuses_file(R"({"text": "a"})", {"rows.jsonl:1", "tokenizer.json"}));
  write_patched(scratch, "gpt2", "{}");
  EXPECT_TRUE(refuses_file(R"({"text": "a"})", {"rows.jsonl:1", "eos_token"}));
}

}  // namespace
}  // namespace troupe::test
