// How data files are found and cut into rows, on any number of threads.
#include <fmt/core.h>
#include <rapidcheck.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

using namespace std::string_view_literals;
using DatasetFiles = DatasetTest;

std::string line_for(int id) { return fmt::format(R"({{"input_ids": [1, {}]}})", id); }
Row row_for(int id) { return {{1, id}, {1, id}}; }

TEST_F(DatasetFiles, LayoutBetweenRowsDoesNotMatter) {
  EXPECT_TRUE(rc::check([&] {
    const auto ids = *rc::gen::nonEmpty(rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 500)));
    std::string bytes = *rc::gen::element<std::string>("", "\xEF\xBB\xBF", "\xEF\xBB\xBF\r\n", "\n\n");
    Rows expected;
    for (const int id : ids) {
      if (!expected.empty()) bytes += *rc::gen::element<std::string>("\n", "\r\n", " \n\t\r\n\n ");
      bytes += line_for(id);
      expected.push_back(row_for(id));
    }
    bytes += *rc::gen::element<std::string>("", "\n", "\r\n", "\n  ");
    RC_ASSERT(read(bytes) == expected);
  }));
}

TEST_F(DatasetFiles, UnusedColumnsMayHoldAnything) {
  const std::string deep = repeated("[", 300'000) + repeated("]", 300'000);
  EXPECT_EQ(read(R"({"input_ids": [1, 2], "a": )" + deep + "}"), Rows{row_for(2)});
  EXPECT_EQ(read(R"({"text": "\"NaN\\", "a": NaN, "b": -Infinity})"), read(R"({"text": "\"NaN\\"})"));
}

TEST_F(DatasetFiles, DeepNestingIsRefusedWhereItIsUsed) {
  const std::string deep = repeated("[", 300'000) + repeated("]", 300'000);
  EXPECT_TRUE(refuses_file(R"({"input_ids": )" + deep + "}", {"rows.jsonl:1", "input_ids[0] is a list"}));
  EXPECT_TRUE(refuses_file(repeated(R"({"text":)", 100'000), {"rows.jsonl:1", "not valid JSON"}));
}

TEST_F(DatasetFiles, AFolderIsReadInSortedOrder) {
  scratch.write("data/b.jsonl", line_for(3));
  scratch.write("data/a.json", line_for(2));
  scratch.write("data/README.md", "# Rows");
  scratch.write("data/.hidden", "x");
  scratch.write("data/old/c.jsonl", line_for(4));
  dataset_path = scratch / "data";
  EXPECT_EQ(rows_of(read_store()), (Rows{row_for(2), row_for(3)}));
  scratch.write("data/c.jsonl", "");
  EXPECT_TRUE(refuses([&] { read_store(); }, {"c.jsonl", "empty"}));
  scratch.write("data/b.jsonl", "\n" + line_for(500));
  EXPECT_TRUE(refuses([&] { read_store(); }, {"b.jsonl:2"}));
  scratch.write("data/b.jsonl.gz", "");
  EXPECT_TRUE(refuses([&] { read_store(); }, {"b.jsonl", "twice"}));
}

TEST_F(DatasetFiles, TheStoreDoesNotDependOnTheThreadCount) {
  std::string bytes;
  for (int row = 0; row < 12'000; ++row)
    bytes += fmt::format("{{\"text\": \"{}{}\"}}\n", row, repeated(" tide", row % 23));
  write_file(dataset_path, bytes);
  std::vector<std::string> stores;
  for (const int threads : {1, 2, 5}) {
    std::vector<int64_t> progress;
    request.threads = threads;
    request.on_progress = [&](int64_t done, int64_t total) { progress.push_back(total - done); };
    const TokenStore store = read_store();
    EXPECT_EQ(store.rows(), 12'000);
    std::string& stored = stores.emplace_back(store.file().size(), '\0');
    store.file().read(0, stored.data(), std::ssize(stored));
    EXPECT_TRUE(stored == stores.front()) << threads;
    EXPECT_TRUE(std::is_sorted(progress.rbegin(), progress.rend()));
    EXPECT_EQ(progress.back(), 0);
  }
}

TEST_F(DatasetFiles, TheEarliestErrorIsReported) {
  // The first bad row is slow to parse, so other threads meet the later ones sooner.
  const std::string slow = R"({"input_ids": [)" + repeated("1,", 100'000) + "777]}\n";
  const std::string bytes = repeated(line_for(2) + "\n", 5000) + slow + repeated("{\n", 100);
  for (const int threads : {1, 2, 8}) {
    request.threads = threads;
    EXPECT_TRUE(refuses_file(bytes, {"rows.jsonl:5001", "777"}));
  }
}

TEST_F(DatasetFiles, RefusesBrokenLines) {
  const std::string first = line_for(2) + "\n";
  EXPECT_TRUE(refuses_file(first + R"({"input_ids": [1,)", {"rows.jsonl:2", "not valid JSON"}));
  EXPECT_TRUE(refuses_file(first + line_for(2) + "x", {"rows.jsonl:2", "`x`", "JSON object"}));
  EXPECT_TRUE(refuses_file(first + "[1, 2]", {"rows.jsonl:2", "a list"}));
  EXPECT_TRUE(refuses_file(first + line_for(2) + '\0' + "x", {"rows.jsonl:2", "zero"}));
  EXPECT_TRUE(refuses_file("{\"text\": \"caf\xE9\"}", {"rows.jsonl:1", "\\xE9", "UTF-8"}));
  EXPECT_TRUE(refuses_file(R"({"text": "\ud83d"})", {"rows.jsonl:1", "surrogate"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 1e999]})", {"rows.jsonl:1", "1e999"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, NaN]})", {"rows.jsonl:1", "input_ids[1] is null"}));
}

TEST_F(DatasetFiles, ADamagedFileIsReadOrRefusedInValidText) {
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = *rc::gen::element<std::string>(R"({"prompt": "café", "completion": "\u00e9\n"})",
                                                       R"({"input_ids": [1, 22], "labels": [-100, 3]})");
    bytes += "\n" + bytes;
    const auto place = rc::gen::resize(100, rc::gen::inRange<size_t>(0, bytes.size()));
    for (int changes = *rc::gen::inRange(1, 4); changes > 0; --changes)
      bytes[*place] = *rc::gen::arbitrary<char>();
    try {
      RC_ASSERT(!read(bytes).empty());
    } catch (const InputError& error) {
      RC_ASSERT(bool(mentions(error.what(), {"rows.jsonl"})));
      RC_ASSERT(tokenizer::find_invalid_utf8(error.what()) == std::string_view::npos);
    }
  }));
}

TEST_F(DatasetFiles, NamesTheFormatsThatItCannotRead) {
  EXPECT_TRUE(refuses_file("", {"rows.jsonl", "empty"}));
  EXPECT_TRUE(refuses_file("\xEF\xBB\xBF \r\n\n", {"rows.jsonl", "empty"}));
  EXPECT_TRUE(refuses_file("prompt,completion\na,b\n", {"rows.jsonl:1", "CSV", ".csv"}));
  EXPECT_TRUE(refuses_file("PAR1\x15", {"Parquet", "no module", "JSON Lines"}));
  EXPECT_TRUE(refuses_file("ARROW1\0\0"sv, {"Arrow", "no module"}));
  EXPECT_TRUE(refuses_file("PK\x03\x04....xl/workbook.xml", {"Excel", "CSV UTF-8"}));
  EXPECT_TRUE(refuses_file("PK\x03\x04....rows.jsonl", {"zip", "extract"}));
  EXPECT_TRUE(refuses_file("\x80\x04\x95", {"pickle", "json.dumps"}));
  EXPECT_TRUE(refuses_file("\x28\xB5\x2F\xFD", {"zstd", "unzstd"}));
  EXPECT_TRUE(refuses_file(std::string(257, 'x').append("ustar\0"sv), {"tar archive"}));
}

TEST_F(DatasetFiles, EveryFormatGivesTheSameTokens) {
  const Rows clean = read("{\"text\": \"High tide, at noon\"}\n{\"text\": \"café\"}\n");
  EXPECT_EQ(read(R"([{"text": "High tide, at noon"}, {"text": "café"}])"), clean);
  dataset_path = scratch / "rows.csv";
  EXPECT_EQ(read("id;text\r\n1;High tide, at noon\r\n2;café\r\n"), clean);
  dataset_path = scratch / "rows.txt";
  EXPECT_EQ(read("High tide, at noon\n\ncafé"), clean);
}

TEST_F(DatasetFiles, RefusesPathsThatHoldNoFile) {
  const auto open = [&] { read_store(); };
  EXPECT_TRUE(refuses(open, {"rows.jsonl", "does not exist"}));
  ASSERT_EQ(::mkfifo(dataset_path.c_str(), 0600), 0);
  EXPECT_TRUE(refuses(open, {"rows.jsonl", "pipe"}));
  dataset_path = scratch.write("data/README.md", "").parent_path();
  EXPECT_TRUE(refuses(open, {"no data files"}));
}

}  // namespace
}  // namespace troupe::test
