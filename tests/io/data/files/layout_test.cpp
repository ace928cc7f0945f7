// Which files make a dataset's split.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "io/data/files/dataset_layout.hpp"
#include "io/json_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class DatasetLayout : public testing::Test {
 protected:
  void write(const FileListing& names) const {
    for (const std::string& name : names) scratch_.write(name, "{}");
  }

  FileListing found(const std::string& name, const SplitChoice& choice = {}) {
    const DataFiles files = find_data_files(scratch_ / name, choice);
    warnings_ = files.warnings;
    FileListing names;
    for (const std::filesystem::path& file : files.taken)
      names.push_back(file.lexically_relative(scratch_.path()));
    return names;
  }

  testing::AssertionResult is_refused(const std::string& name, const SplitChoice& choice,
                                      std::initializer_list<std::string_view> parts) {
    return refuses([&] { found(name, choice); }, parts);
  }

  Scratch scratch_;
  std::vector<std::string> warnings_;
};

TEST_F(DatasetLayout, AgreesWithTheDatasetsLibrary) {
  const Json table = read_json_object(fixture("datasets/layouts.json"));
  ASSERT_GT(table.size(), 10);
  for (const auto& entry : table.items()) {
    const Json& layout = entry.value();
    const FileListing files = layout.at("files");
    const ReadListedFile read = [&](const std::string&) { return layout.at("card").get<std::string>(); };
    for (const Json& expected : layout.at("splits")) {
      const SplitChoice choice{.config = expected.at("config"), .name = expected.at("split")};
      const std::vector<std::filesystem::path> taken = files_of_split("set", files, read, choice).taken;
      EXPECT_EQ(FileListing(taken.begin(), taken.end()), expected.at("files").get<FileListing>())
          << entry.key() << " " << expected;
    }
  }
}

TEST_F(DatasetLayout, AMissingConfigOrSplitIsRefusedWithTheChoices) {
  write({"set/a/train.json", "set/b/rows.json", "secret.json"});
  scratch_.write(
      "set/README.md",
      "---\nconfigs:\n- config_name: a\n  data_dir: a\n- config_name: b\n  data_files: b/*\n"
      "- config_name: c\n  data_files: ../secret.json\n- config_name: d\n  data_files: ../*.json\n---\n");
  EXPECT_TRUE(is_refused("set", {}, {"no default config", "dataset_config", "'a', 'b'"}));
  EXPECT_TRUE(is_refused("set", {.config = "e"}, {"no config 'e'", "'a', 'b'"}));
  EXPECT_TRUE(is_refused("set", {.config = "a", .name = "dev"},
                         {"no split 'dev'", "dataset_train_split", "'train'"}));
  EXPECT_TRUE(is_refused("set", {.config = "c"}, {"no data file '../secret.json'"}));
  EXPECT_TRUE(is_refused("set", {.config = "d"}, {"no data files"}));
  EXPECT_EQ(found("set", {Split::held_out, "b"}), FileListing{"set/b/rows.json"});
  EXPECT_TRUE(is_refused("set", {Split::held_out, "b", "", true}, {"no split 'test'", "eval_split"}));
}

TEST_F(DatasetLayout, AFileOfNoSplitOrOfAnotherFormatIsNamed) {
  write({"set/x/train.parquet", "set/x/train.csv", "set/x/more.parquet", "set/load.py"});
  EXPECT_EQ(found("set"), FileListing{"set/x/train.parquet"});
  EXPECT_TRUE(mentions(warnings_.at(0), {"'x/train.csv'", "Parquet"}));
  EXPECT_TRUE(mentions(warnings_.at(1), {"'x/more.parquet'", "no split"}));
}

TEST_F(DatasetLayout, SavedFoldersGiveTheFilesThatTheyList) {
  write({"set/dev/b.arrow", "set/dev/a.arrow", "set/dev/cache-1.arrow", "set/dev/dataset_info.json",
         "outside.arrow"});
  scratch_.write("set/dataset_dict.json", R"({"splits": ["dev", "gone"]})");
  scratch_.write("set/dev/state.json",
                 R"({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]})");
  const FileListing listed{"set/dev/b.arrow", "set/dev/a.arrow"};
  EXPECT_EQ(found("set", {.name = "dev"}), listed);
  EXPECT_EQ(found("set/dev"), listed);
  EXPECT_TRUE(is_refused("set", {}, {"no split 'train'", "'dev', 'gone'"}));
  EXPECT_TRUE(is_refused("set", {.name = "gone"}, {"gone/state.json", "missing"}));
  scratch_.write("set/dev/state.json", R"({"_data_files": [{"filename": "../../outside.arrow"}]})");
  EXPECT_TRUE(is_refused("set/dev", {}, {"no data file '../../outside.arrow'"}));
}

TEST_F(DatasetLayout, APlainFolderGivesASplitByItsFilesNames) {
  write({"set/train_sft-1.json", "set/train_gen-1.json", "set/test.json", "whole/a.json"});
  EXPECT_EQ(found("set", {.name = "train_sft"}), FileListing{"set/train_sft-1.json"});
  EXPECT_EQ(found("set", {.name = "test"}), FileListing{"set/test.json"});
  EXPECT_EQ(found("set", {Split::held_out, "", "", true}), FileListing{"set/test.json"});
  EXPECT_TRUE(is_refused("set", {.name = "dev"}, {"'test', 'train_gen', 'train_sft'"}));
  EXPECT_EQ(found("whole", {.name = "train_sft"}), FileListing{"whole/a.json"});
  EXPECT_TRUE(mentions(warnings_.at(0), {"no configs or splits"}));
  for (const char* name : {"whole", "whole/a.json", "set/*.json"})
    EXPECT_TRUE(is_refused(name, {Split::held_out, "", "", true}, {"eval_dataset_name"})) << name;
}

TEST_F(DatasetLayout, NeitherStrayFilesNorTestRowsPassForTheTrainingSplit) {
  write({"stray/sample.json", "stray/data/train-00000-of-00001.json", "sub/train/0.json", "sub/test/0.json",
         "hive/split=train/0.json", "hive/split=test/0.json", "caps/Train/0.json", "caps/Test/0.json",
         "flat/train.json", "flat/dev.json"});
  EXPECT_TRUE(is_refused("stray", {}, {"sample.json", "data/train-00000"}));
  EXPECT_TRUE(is_refused("sub/**/*.json", {}, {"test/0.json", "held out"}));
  EXPECT_EQ(found("sub/test/*.json"), FileListing{"sub/test/0.json"});
  EXPECT_EQ(found("hive"), FileListing{"hive/split=train/0.json"});
  EXPECT_TRUE(is_refused("caps", {}, {"Test/0.json", "held out"}));
  EXPECT_EQ(found("flat", {Split::held_out, "", "validation"}), FileListing{"flat/dev.json"});
  EXPECT_TRUE(is_refused("flat/train.json", {.name = "train[:10%]"}, {"slice", "weight"}));
}

TEST_F(DatasetLayout, AGlobMatchesEachVisibleFileOnce) {
  write({"d[1]/b.json", "d[1]/a.json", "d[1]/.a.json", "d[1]/a.csv", "d[1]/deep/er/test.json",
         "d[1]/.git/c.json"});
  std::filesystem::create_symlink("..", scratch_ / "d[1]/deep/up");
  EXPECT_EQ(found("d[1]/*.json"), (FileListing{"d[1]/a.json", "d[1]/b.json"}));
  EXPECT_TRUE(is_refused("d[1]/**/*.json", {}, {"test.json", "named as held out"}));
  EXPECT_EQ(found("d[1]/**/test*"), (FileListing{"d[1]/deep/er/test.json"}));
  EXPECT_TRUE(is_refused("d[1]/deep/*/../../a.json", {}, {"no data file matches"}));
}

}  // namespace
}  // namespace troupe::test
