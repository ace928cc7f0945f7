// The habits of each format: what is read, at which line, and what is refused.
#include "io/data/formats/row_json.hpp"
#include "tests/io/data/files/saved_rows.hpp"
#include "tests/support/encodings.hpp"

namespace troupe::test {
namespace {

nlohmann::json rows(std::string_view text) { return nlohmann::json::parse(fmt::format("[{}]", text)); }

TEST_F(SavedRows, APlaceFindsItsRow) {
  read("a.json", "[\n {\n  \"a\": 1\n },\n {\n  \"a\": 2\n },\n]");
  EXPECT_EQ(places_, (Places{"2", "5"}));
  read("a.jsonl", R"([{"a": 1}, {"a": 2}])");
  EXPECT_EQ(places_, (Places{"1 (row 1)", "1 (row 2)"}));
  read("a.csv", "Tides\r\n\r\ntext,id\r\n\"a\r\nb\",1\r\n,\r\nc,2");
  EXPECT_EQ(places_, (Places{"4", "7"}));
  read("a.txt", "a\r\rb");
  EXPECT_EQ(places_, (Places{"1", "3"}));
}

TEST_F(SavedRows, BrokenJsonIsRefusedAtItsLine) {
  const std::string row = "{\"a\": [1]}\n";
  EXPECT_TRUE(is_refused("a.jsonl", row + "{\"a\": [1\n" + row, {"a.jsonl:2", "not closed", "line 3"}));
  EXPECT_TRUE(is_refused("a.jsonl", row + "{\"a\": [1,\n" + row + row, {"a.jsonl:2", "not closed"}));
  EXPECT_TRUE(is_refused("a.jsonl", row + "{\"a\": \"b\nc\"}\n", {"a.jsonl:2", "within a string"}));
  EXPECT_TRUE(is_refused("a.json", "[" + row + "," + row, {"a.json:3", "cut short"}));
  EXPECT_TRUE(is_refused("a.jsonl", "[{}]\n[{}]\n", {"a.jsonl:2", "more follows"}));
  EXPECT_TRUE(is_refused("a.json", "[\n\"tide\"]", {"a.json:2", "\"tide\"", "an object"}));
  EXPECT_TRUE(is_refused("a.json", "// today\n" + row, {"a.json:1", "comments"}));
  EXPECT_TRUE(is_refused("a.json", "```json\n" + row + "```\n", {"a.json:1", "code fence"}));
  EXPECT_TRUE(is_refused("a.json", "[ ]", {"a.json", "empty"}));
}

TEST_F(SavedRows, GzipIsCheckedToItsEnd) {
  std::string packed = gzipped("a\nb\n");
  EXPECT_EQ(read("a.txt.gz", packed + std::string(500, '\0')).size(), 2);
  EXPECT_TRUE(is_refused("a.txt.gz", packed + "c\nd\n", {"a.txt.gz:3", "damaged"}));
  EXPECT_TRUE(is_refused("a.txt.gz", packed.substr(0, packed.size() - 1), {"a.txt.gz:3", "cut short"}));
  EXPECT_TRUE(is_refused("a.gz", gzipped("PAR1\x15"), {"Parquet"}));
  packed[packed.size() - 6] ^= 1;
  EXPECT_TRUE(is_refused("a.txt.gz", packed, {"a.txt.gz", "damaged"}));
}

TEST_F(SavedRows, ReadsTablesAsPandasAndExcelWriteThem) {
  EXPECT_EQ(read("a.csv", ",body\n0,NA\n1,\n"),
            rows(R"({"Unnamed: 0": "0", "body": "NA"}, {"Unnamed: 0": "1", "body": ""})"));
  EXPECT_EQ(read("a.csv", ",Unnamed: 0,text\n0,0,a\n")[0]["text"], "a");
  EXPECT_EQ(read("a.csv", "Text ;Score;;\r\r\n5\" nail, bent;1,5;;\r\r\n;;;\r\r\n"),
            rows(R"({"Text": "5\" nail, bent", "Score": "1,5"})"));
  EXPECT_EQ(read("a.txt", saved_as("id\ttext\n1\t\"a, b\"\n", {2, false, true, "\r\n"})),
            rows(R"({"id": "1", "text": "a, b"})"));
  EXPECT_EQ(read("a.csv", "text\na;b|c\n"), rows(R"({"text": "a;b|c"})"));
}

TEST_F(SavedRows, TellsAHeaderFromTitlesAndFromData) {
  EXPECT_EQ(read("a.csv", "Author,Ann\nprompt,completion\na,b\n"),
            rows(R"({"prompt": "a", "completion": "b"})"));
  EXPECT_EQ(read("a.csv", "Text,\nprompt,completion\na,b\n"), rows(R"({"prompt": "a", "completion": "b"})"));
  EXPECT_EQ(read("a.csv", "Text\nid;text\n1;a\n2;b\n").size(), 2);
  EXPECT_EQ(read("a.csv", "id,text\n1,a;input;output\n")[0]["text"], "a;input;output");
  EXPECT_EQ(read("a.csv", "Tides\n\ntext\na\n"), rows(R"({"text": "a"})"));
  EXPECT_EQ(read("a.csv", "Tides;\nq;a\n1,2,3;text\n"), rows(R"({"q": "1,2,3", "a": "text"})"));
  EXPECT_EQ(read("a.csv", "Tides\nbody\na\n", {"Body"}), rows(R"({"body": "a"})"));
  EXPECT_EQ(read("a.csv", "text,kind\nprompt,input\n"), rows(R"({"text": "prompt", "kind": "input"})"));
}

TEST_F(SavedRows, KnowsTheHeaderOfEverySentencePair) {
  for (const auto& [first, second] : {std::pair{"text", "text_pair"},
                                      {"sentence1", "sentence2"},
                                      {"premise", "hypothesis"},
                                      {"question1", "question2"},
                                      {"question", "sentence"}}) {
    const std::string table = fmt::format("{},{}\na,b\n", first, second);
    const nlohmann::json expected = rows(fmt::format(R"({{"{}": "a", "{}": "b"}})", first, second));
    EXPECT_EQ(read("a.csv", "Author,Ann\n" + table), expected);
    EXPECT_EQ(read("a.txt", table), expected);
  }
}

TEST_F(SavedRows, ATableWithTabsMayLackQuoting) {
  EXPECT_EQ(read("a.tsv", "text\tid\n\"Go\" he said\t1\n\"Why\t2\n"),
            rows(R"({"text": "\"Go\" he said", "id": "1"}, {"text": "\"Why", "id": "2"})"));
}

TEST_F(SavedRows, ABrokenTableIsRefusedAtItsLine) {
  EXPECT_TRUE(is_refused("a.csv", "id,text\n1,a\n2,b, c\n", {"a.csv:3", "3 cells", "' c'", "names 2"}));
  EXPECT_TRUE(is_refused("a.csv", "id,text,\n1,a,\n2,b, c\n", {"a.csv:3", "3 cells"}));
  EXPECT_TRUE(is_refused("a.csv", "text\nDear Ann,\n", {"a.csv:2", "2 cells"}));
  EXPECT_TRUE(is_refused("a.tsv", "id\ttext\n1\ta\nb\n", {"a.tsv:3", "1 cell,", "a tab"}));
  EXPECT_TRUE(is_refused("a.csv", "id,text\n1,\"a\n2,b\n", {"a.csv:2", "not closed"}));
  EXPECT_TRUE(is_refused("a.csv", "id,text\n1,\"a\n2,\"b\"\n", {"a.csv:2", "closing quote on line 3"}));
  EXPECT_TRUE(is_refused("a.csv", "text,id,TEXT\na,1,b\n", {"a.csv:1", "1 and 3", "TEXT"}));
  EXPECT_TRUE(is_refused("a.csv", "id,text\n1,a\n2,caf\xE9\n", {"a.csv:3", "Windows-1252"}));
  EXPECT_TRUE(is_refused("a.csv", "id,text\n", {"a.csv", "only a header"}));
  EXPECT_TRUE(is_refused("a.csv", "text\n" + std::string(100'000, ','), {"a.csv:2", "65536 cells"}));
}

TEST_F(SavedRows, LimitsTheSizeOfARow) {
  // A small file that unpacks to one line of 257 MiB.
  const std::string member = gzipped(std::string(1 << 20, 'a'));
  std::string line;
  for (int copy = 0; copy < 257; ++copy) line += member;
  EXPECT_TRUE(is_refused("a.csv.gz", gzipped("id,text\n1,") + line, {"a.csv.gz:2", "limit of 256 MiB"}));
  EXPECT_TRUE(
      is_refused("a.jsonl.gz", gzipped("{\"text\": \"") + line, {"a.jsonl.gz:1", "limit of 256 MiB"}));
}

TEST(RowJson, LimitsTheValuesOfARow) {
  std::string row = R"({"input_ids": [)";
  row.resize(row.size() + 20'000'000, ',');
  EXPECT_TRUE(refuses([&] { parse_row(row); }, {"limit of 20000000 values", "split it"}));
}

TEST_F(SavedRows, ProseStaysProse) {
  EXPECT_EQ(read("a.txt", "[1] text, or not\n {so} \n"),
            rows(R"({"text": "[1] text, or not"}, {"text": " {so} "})"));
  EXPECT_EQ(read("a.txt", "Text, however, is read.\n").size(), 1);
  EXPECT_TRUE(is_refused("notes.py", "import json\n", {"notes.py", "extension"}));
}

}  // namespace
}  // namespace troupe::test
