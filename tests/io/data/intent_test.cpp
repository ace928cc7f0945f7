// Rows that say they are not to be learned, rows that are held out, and rows that are too long.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "io/data/token_cache.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

using Intent = DatasetTest;

const std::string good = R"({"prompt": "When?", "completion": " Six."})"
                         "\n";
const std::string other = R"({"prompt": "Where?", "completion": " Oban."})"
                          "\n";

std::string good_with(const std::string& columns) {
  return R"({"prompt": "When?", "completion": " Six.", )" + columns + "}\n";
}

TEST_F(Intent, AnEmptyAnswerOrTextIsLeftOut) {
  const Rows clean = read(good);
  EXPECT_EQ(read(good + R"({"prompt": "Where?", "completion": " \u00a0"})"), clean);
  EXPECT_TRUE(mentions(warnings.at(0), {"1 of 2", "rows.jsonl:2", "stopping at once"}));
  EXPECT_EQ(read(R"({"text": ""}{"text": "a"})"), read(R"({"text": "a"})"));
  EXPECT_TRUE(refuses_file(R"({"instruction": "Add.", "output": ""})", {"rows.jsonl:1", "none remains"}));
}

TEST_F(Intent, AColumnThatWeighsOrMasksARowIsRefusedUnlessItIsNeutral) {
  const Rows clean = read(good);
  for (const std::string columns :
       {R"("label": true)", R"("label": "sport")", R"("weight": 1.0)", R"("weight": "3 kg")",
        R"("labels": ["sport"])", R"("train": "TRUE")", R"("tools": "[]")", R"("context": "When?")"})
    EXPECT_EQ(read(good_with(columns)), clean) << columns;
  for (const auto& [name, value] : {std::pair{"label", "false"},
                                    {"Label", R"("FALSE")"},
                                    {"label", "0"},
                                    {"weight", "0"},
                                    {"sample weight", R"("0.5")"},
                                    {"trainable", "false"},
                                    {"masked", "true"},
                                    {"reasoning", R"("By the table.")"},
                                    {"loss_mask", "[0, 1]"},
                                    {"tools", R"([{"name": "a"}])"}}) {
    const std::string rows = other + good_with(fmt::format(R"("{}": {})", name, value));
    request.ignored_columns.clear();
    EXPECT_TRUE(refuses_file(rows, {"rows.jsonl:2", name, "dataset_ignore_columns"}));
    request.ignored_columns = {name};
    EXPECT_EQ(read(rows).at(1), clean.at(0));
  }
  EXPECT_EQ(read(R"({"text": "a review", "label": 0})").size(), 1);
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 2, 3, 4], "position_ids": [0, 1, 0, 1]})", {"packing"}));
}

TEST_F(Intent, ASystemOrContextColumnReachesAPlainPrompt) {
  EXPECT_EQ(read(good_with(R"("System Prompt": "Be brief.")")),
            read(R"({"prompt": "Be brief.\n\nWhen?", "completion": " Six."})"));
  EXPECT_EQ(read(R"({"instruction": "Add.", "context": "2 2", "output": "4"})"),
            read(R"({"instruction": "Add.", "input": "2 2", "output": "4"})"));
}

TEST_F(Intent, AFolderGivesEachSplitItsOwnFiles) {
  const Rows training = read(good);
  const Rows held_out = read(other);
  dataset_path = held_out_path = scratch / "set";
  scratch.write("set/latest-train.jsonl", good);
  scratch.write("set/Test_1.jsonl", other);
  for (const char* name : {"set/dev.jsonl", "set/valset.jsonl", "set/myHoldoutData.jsonl"})
    scratch.write(name, other + other);
  EXPECT_EQ(rows_of(read_store()), training);
  EXPECT_TRUE(mentions(warnings.at(0), {"Test_1.jsonl", "another split"}));
  request.split = Split::held_out;
  held_out_path.clear();
  EXPECT_EQ(rows_of(read_store()), held_out);

  request.split = Split::training;
  fs::remove(scratch / "set/latest-train.jsonl");
  EXPECT_TRUE(refuses([&] { read_store(); }, {"only files that are named as held out"}));
  scratch.write("set/train_test.jsonl", good);
  EXPECT_TRUE(refuses([&] { read_store(); }, {"train_test.jsonl", "named both"}));
}

TEST_F(Intent, HeldOutRowsNeverReachTraining) {
  const Rows clean = read(good);
  EXPECT_EQ(read(good_with(R"("split": "train")") + R"({"prompt": "Why?", "split": "Validation"})"), clean);
  request.split = Split::held_out;
  read(other);
  request.held_out_rows = counts.row_checksums;
  request.split = Split::training;
  EXPECT_EQ(read(other + good + other), clean);
  EXPECT_EQ(counts.left_out, 2);
  EXPECT_TRUE(refuses_file(other, {"rows.jsonl:1", "held out", "none remains"}));
  fs::create_symlink(dataset_path, held_out_path = scratch / "link.jsonl");
  EXPECT_TRUE(refuses_file(good, {"link.jsonl is in both"}));
}

TEST_F(Intent, ARunFromFormatOneKeepsThePlacesOfRowsThatAreLeftOut) {
  request.continues_format_1 = true;
  dataset_path = scratch / "set";
  scratch.write("set/test.jsonl", other);
  scratch.write("set/train.jsonl", R"({"prompt": "Why?", "completion": ""})" + good);
  const TokenStore store = read_store();
  ASSERT_EQ(store.rows(), 3);
  EXPECT_EQ(store.size(0).targets + store.size(1).targets, 0);
  EXPECT_GT(store.size(2).targets, 0);
}

TEST_F(Intent, TheContextMayCutOnlyAFewRowsUnasked) {
  request.max_length = 3;
  request.max_length_is_context = true;
  const std::string long_row = "{\"input_ids\": [1, 2, 3, 4]}\n";
  const std::string short_rows = repeated("{\"input_ids\": [1, 2]}\n", 9);
  EXPECT_EQ(read(short_rows + long_row).size(), 10);
  EXPECT_TRUE(mentions(warnings.at(0), {"cut 1 of 10", "rows.jsonl:10"}));
  EXPECT_TRUE(refuses_file(short_rows + long_row + long_row, {"rows.jsonl:10", "--max_length 3"}));
}

TEST_F(Intent, ALongTextKeepsTheTokensThatItHasWhole) {
  for (const char* family : {"llama3", "llama2", "smollm2", "bert"}) {
    const Tokenizer tokenizer(tokenizer_folder(family));
    for (const std::string piece : {"0123456789 ", "the tide é潮 "}) {
      const std::string text = repeated(piece, 12'000);
      const Ids whole = tokenizer.encode(text, false);
      const std::string_view start = tokenizer.enough_of(text, 64);
      ASSERT_LT(start.size(), text.size() / 2);
      EXPECT_TRUE(std::equal(whole.begin(), whole.begin() + 64, tokenizer.encode(start, false).begin()))
          << family;
      EXPECT_TRUE(std::equal(whole.rbegin(), whole.rbegin() + 64,
                             tokenizer.encode(tokenizer.enough_of(text, 64, true), false).rbegin()));
    }
  }
  EXPECT_TRUE(refuses([] { Tokenizer(tokenizer_folder("bert")).enough_of(std::string(3 << 20, ' '), 64); },
                      {"only 0 tokens"}));
}

TEST_F(Intent, AFirstTokenThatOnlyTheConfigAsksForIsAdded) {
  request.model_folder = write_patched(scratch, "llama3", R"({"post_processor": null})");
  scratch.write("tokenizer_config.json",
                R"({"bos_token": "<|start|>", "eos_token": "<|end|>", "add_bos_token": true})");
  const Ids ids = read(R"({"text": "the tide"})").at(0).ids;
  EXPECT_EQ(ids, Tokenizer(tokenizer_folder("llama3")).encode("the tide<|end|>"));
  EXPECT_EQ(ids.front(), start_id);
}

TEST_F(Intent, RowsWrappedInAnObjectAreExplained) {
  EXPECT_TRUE(
      refuses_file(R"({"version": 1, "data": [{"text": "a"}]})", {"rows.jsonl:1", "'data' is a list"}));
}

TEST_F(Intent, KeptTokensServeOnlyTheSameFilesAndOptions) {
  write_file(dataset_path, good + R"({"prompt": "Why?", "completion": ""})");
  request.model_folder = write_patched(scratch, "llama3", "{}");
  scratch.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
  fs::create_directory(scratch / "cache");
  find_files();
  const auto ask = [&] {
    return answer(DataQuestion::decode(DataQuestion{request, scratch / "cache"}.encode()));
  };
  const DataAnswer first = ask();
  DataAnswer again = ask();
  EXPECT_TRUE(first.is_new && !again.is_new);
  again.is_new = true;
  EXPECT_EQ(again.encode(), first.encode());
  EXPECT_EQ(again.warnings.size(), 1);

  for (const std::string ending : {".tokens", ".answer"}) {
    File(scratch / "cache" / (first.key + ending), File::Mode::update).write(20, "!", 1);
    EXPECT_EQ(ask().encode(), first.encode()) << ending;
  }
  for (const std::function<void()>& change : std::vector<std::function<void()>>{
           [&] { request.max_length = 9; }, [&] { request.mixture_seed = 1; },
           [&] {
             request.sources[0].columns = {"prompt", "completion"};
           },
           [&] { request.completion_only_loss = false; }, [&] { write_file(dataset_path, other); },
           [&] { scratch.write("tokenizer_config.json", R"({"eos_token": "<|start|>"})"); }}) {
    change();
    const DataAnswer changed = ask();
    EXPECT_TRUE(changed.is_new && changed.error.empty()) << changed.error;
  }
}

}  // namespace
}  // namespace troupe::test
