// Parquet and Arrow files, as tests/fixtures/make_datasets.py writes them.
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

class Columnar : public DatasetTest {
 protected:
  using Words = std::vector<std::string>;

  void SetUp() override {
#ifdef TROUPE_ARROW_MODULE
    request.arrow_module = TROUPE_ARROW_MODULE;
#else
    GTEST_SKIP() << "this build has no Arrow module";
#endif
  }

  static std::filesystem::path stored(const std::string& name) { return fixture("datasets/" + name); }

  Words records_of(const std::string& name) const {
    RecordReader reader({stored(name)}, {.arrow_module = request.arrow_module});
    Words rows;
    while (const std::optional<Record> record = reader.next())
      rows.push_back(nlohmann::json::parse(record->json).dump());
    EXPECT_EQ(reader.bytes_done(), reader.bytes_total());
    return rows;
  }

  // The classes that a model gets from labels.parquet, whose rows are high, low, unlabelled, high.
  Classes classes_for(const Words& model_labels, bool has_head, const Ids& expected) {
    dataset_path = stored("labels.parquet");
    find_files();
    request.classes = find_classes(request, model_labels, has_head);
    const TokenStore store = read_store();
    Ids ids(2);
    Ids found;
    for (int64_t row = 0; row < store.rows(); ++row) found.push_back(store.read_classified(row, ids, ids));
    EXPECT_EQ(found, expected);
    return *request.classes;
  }
};

TEST_F(Columnar, NestedMessagesGiveTheRowsOfTheJsonLines) {
  for (const char* name : {"chats.parquet", "chats.arrow", "chats.feather"})
    EXPECT_EQ(records_of(name), records_of("chats.jsonl")) << name;
  EXPECT_EQ(records_of("types.parquet"), records_of("types.jsonl"));
}

TEST_F(Columnar, ClassesComeFromTheMetadata) {
  const Words names{"low", "mid", "high"};
  EXPECT_EQ(classes_for({"LABEL_0", "LABEL_1"}, false, {2, 0, 2}).names, names);
  const Classes renamed = classes_for({"LABEL_0", "LABEL_1", "LABEL_2"}, true, {2, 0, 2});
  EXPECT_TRUE(renamed.names == names && renamed.rename_head);
  EXPECT_EQ(classes_for({"HIGH", "LOW", "MID"}, true, {0, 1, 0}).names.at(0), "HIGH");
  EXPECT_TRUE(refuses(
      [&] {
        classes_for({"no", "yes"}, true, {});
      },
      {"labels.parquet", "'low'", "'no', 'yes'"}));
}

TEST_F(Columnar, ColumnsThatMarkRowsAreSeenBesideThoseOfTheFormat) {
  const Rows expected = read(R"({"text": "a"}{"text": "c"})");
  dataset_path = stored("marked.parquet");
  EXPECT_TRUE(refuses([&] { read_store(); }, {"marked.parquet (row 3)", "'Weight' is 0.5"}));
  request.ignored_columns = {"weight"};
  EXPECT_EQ(rows_of(read_store()), expected);
  EXPECT_TRUE(places.describe({0, 1}).ends_with("marked.parquet:row 1, row 3"));
  request.sources[0].weight = 0.7;
  request.sources[0].is_test_split = true;
  EXPECT_EQ(read_sources().rows(), 2);
}

TEST_F(Columnar, AnImageIsSeenButItsBytesAreNeverRead) {
  // The script has spoilt the page that holds them.
  EXPECT_EQ(records_of("pictures.parquet"),
            (Words{R"({"image":{"path":null},"raw":{"binary":true},"text":"a"})",
                   R"({"image":null,"raw":{"binary":true},"text":"b"})"}));
}

TEST_F(Columnar, AnEmptyShardIsFineButNotAnEmptySet) {
  dataset_path = stored("empty.parquet");
  EXPECT_TRUE(refuses([&] { read_store(); }, {"empty.parquet has no rows"}));
  request.sources[0].files.push_back(stored("pictures.parquet"));
  EXPECT_EQ(read_sources().rows(), 2);
}

TEST_F(Columnar, ARowIsRefusedAsSoonAsItPassesTheLimit) {
  EXPECT_TRUE(refuses([&] { records_of("endless.ipc"); }, {"endless.ipc (row 1)", "limit of 256 MiB"}));
}

TEST_F(Columnar, ACutFileIsRefusedAndAChangedOneReadOrRefused) {
  const auto read_all = [&](std::string_view bytes) {
    RecordReader reader({scratch.write("rows.parquet", bytes)}, {.arrow_module = request.arrow_module});
    while (reader.next()) {
    }
  };
  for (const char* name : {"chats.parquet", "chats.arrow", "chats.feather"}) {
    const std::string whole = read_file(stored(name));
    for (const size_t size : {size_t{3}, whole.size() / 2, whole.size() - 8})
      EXPECT_TRUE(refuses([&] { read_all(whole.substr(0, size)); }, {"rows.parquet", "damaged"}))
          << name << size;
    for (size_t place = 0; place < whole.size(); place += 37) {
      std::string changed = whole;
      changed[place] ^= 0x15;
      try {
        read_all(changed);
      } catch (const InputError& error) {
        EXPECT_TRUE(mentions(error.what(), {"rows.parquet"}));
      }
    }
  }
}

}  // namespace
}  // namespace troupe::test
