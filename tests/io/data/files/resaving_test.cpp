// Seeded rows, saved in every format and encoding, read back the same.
#include <fmt/format.h>
#include <rapidcheck.h>

#include "io/tokenizer/unicode.hpp"
#include "tests/io/data/files/saved_rows.hpp"
#include "tests/support/encodings.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;

template <class... Choices>
std::string one_of(const Choices&... choices) {
  return *rc::gen::element<std::string>(choices...);
}

bool toss() { return *rc::gen::arbitrary<bool>(); }

// Full of what means something to one format or another, and never blank.
std::string some_text() {
  std::string text;
  const int pieces = *rc::gen::inRange(1, 9);
  for (int piece = 0; piece < pieces; ++piece)
    text += one_of("tide", "text", "label", " ", ",", ";", "|", "\t", "\n", "\"", "\\", "{", "]", "#", "é",
                   "潮", "😀");
  return text + one_of("x", "x ", "x\"", "x\n");
}

json some_rows(const std::vector<std::string>& names) {
  json rows(*rc::gen::inRange<size_t>(1, 40), json::object());
  for (json& row : rows) {
    for (const std::string& name : names) row[name] = some_text();
  }
  return rows;
}

std::string stored(const std::string& text) {
  std::string bytes =
      saved_as(text, {*rc::gen::element(1, 2, 4), toss(), toss(), one_of("\n", "\r\n", "\r")});
  if (toss()) return bytes;
  const size_t cut = *rc::gen::inRange<size_t>(0, bytes.size());
  return gzipped(bytes.substr(0, cut)) + gzipped(bytes.substr(cut));
}

std::string as_json(const json& rows) {
  const int indent = *rc::gen::element(-1, 0, 2);
  if (toss()) return rows.dump(indent, ' ', toss()) + one_of("", "\n");
  std::string text = one_of("", "\n \n");
  for (const json& row : rows) text += row.dump(indent, ' ', toss()) + one_of("\n", "\n\t\n", "", ",\n");
  return text;
}

struct TableWriter {
  std::string line(const std::vector<std::string>& values) const {
    std::vector<std::string> cells;
    for (const std::string& value : values) {
      const bool is_quoted = quotes_all || value.find_first_of(separator + "\"\n") != std::string::npos;
      std::string& cell = cells.emplace_back(is_quoted ? "\"" : "");
      for (const char byte : value) cell.append(byte == '"' ? 2 : 1, byte);
      if (is_quoted) cell += '"';
    }
    return fmt::format("{}{}\n", fmt::join(cells, separator + space), ending);
  }

  std::string separator = one_of(",", ";", "\t", "|");
  std::string space = one_of("", " ");
  std::string ending = toss() ? separator : "";
  bool quotes_all = toss();
};

std::string as_table(const json& rows, const std::vector<std::string>& names) {
  const TableWriter writer;
  const std::string empty_row = writer.line(std::vector<std::string>(names.size()));
  std::string text = toss() ? "sep=" + writer.separator + "\n" : "";
  text += one_of("", "\n", "Tides of the week\n",
                 "Tides" + empty_row.substr(writer.quotes_all ? 2 : 0) + empty_row,
                 "# Exported today\n# Source: the harbour\n\n");
  text += writer.line(names);
  for (const json& row : rows) {
    std::vector<std::string> values;
    values.reserve(names.size());
    for (const std::string& name : names) values.push_back(row.at(name));
    text += writer.line(values) + one_of("", "", "\n", "  \n", empty_row, writer.line(names));
  }
  if (toss()) text.pop_back();
  return text;
}

std::vector<std::string> some_names() {
  return *rc::gen::element<std::vector<std::string>>(std::vector<std::string>{"prompt", "completion"},
                                                     std::vector<std::string>{"id", "Text", "Source"},
                                                     std::vector<std::string>{"Frage", "Antwort"});
}

TEST_F(SavedRows, JsonReadsTheSameHoweverItIsSaved) {
  EXPECT_TRUE(rc::check([&] {
    json rows = some_rows({"text"});
    for (json& row : rows) row["unused"] = {{{"a", some_text()}}, {1, nullptr}, json::object()};
    RC_ASSERT(read(one_of("a.json", "a.jsonl", "A.JSONL.GZ", "a.txt", "a"), stored(as_json(rows))).dump() ==
              rows.dump());
  }));
}

TEST_F(SavedRows, ATableReadsTheSameHoweverItIsSaved) {
  EXPECT_TRUE(rc::check([&] {
    const std::vector<std::string> names = some_names();
    const json rows = some_rows(names);
    const std::string text = as_table(rows, names);
    RC_LOG() << text;
    RC_ASSERT(read(one_of("a.csv", "a.tsv", "A.CSV.gz"), stored(text), {"frage", "antwort"}).dump() ==
              rows.dump());
  }));
}

TEST_F(SavedRows, PlainTextReadsTheSameHoweverItIsSaved) {
  EXPECT_TRUE(rc::check([&] {
    json rows = some_rows({"text"});
    std::string text;
    for (json& row : rows) {
      std::string line = "So " + row["text"].get<std::string>();
      std::erase_if(line, [](char byte) { return byte == '\n' || byte == '\t'; });
      row["text"] = line;
      text += line + one_of("\n", "\n\n", "\n \t\n");
    }
    RC_ASSERT(read("a.txt", stored(text)).dump() == rows.dump());
  }));
}

TEST_F(SavedRows, RowsMaySpanBlocks) {
  json rows;
  std::string table = "text,label\n";
  for (int row = 0; row < 60; ++row) {
    std::string text;
    for (int word = 0; word < row * row * 7; ++word) text += word % 5 == 0 ? "😀\n" : "é\\";
    rows.push_back({{"text", text}, {"label", std::to_string(row)}});
    table += fmt::format("\"{}\",{}\n", text, row);
  }
  for (const TextForm& form : {TextForm{.line_end = "\r\n"}, TextForm{2, false, true, "\r\n"}}) {
    EXPECT_TRUE(read("a.csv", saved_as(table, form)) == rows);
    EXPECT_TRUE(read("a.json.gz", gzipped(saved_as(rows.dump(1), form))) == rows);
  }
}

TEST_F(SavedRows, NoPartOfAnArrayOrOfAGzipFilePassesForTheWhole) {
  const std::string array = R"([{"text": "a]"}, {"text": "é"}])";
  for (const std::string& bytes : {array, gzipped("{\"text\": \"a\"}\n{\"text\": \"b\"}\n")}) {
    for (size_t size = 0; size < bytes.size(); ++size)
      EXPECT_TRUE(is_refused("a.json", bytes.substr(0, size), {"a.json"})) << size;
  }
}

TEST_F(SavedRows, ADamagedFileIsReadOrRefusedInValidText) {
  EXPECT_TRUE(rc::check([&] {
    const std::vector<std::string> names = some_names();
    const std::string name = one_of("a.json", "a.csv", "a.tsv", "a.txt");
    std::string bytes = name == "a.json" ? as_json(some_rows(names)) : as_table(some_rows(names), names);
    if (toss()) bytes = stored(bytes);
    for (int changes = *rc::gen::inRange(1, 6); changes > 0; --changes)
      bytes[*rc::gen::inRange<size_t>(0, bytes.size())] = *rc::gen::arbitrary<char>();
    try {
      RC_ASSERT(!read(name, bytes).empty());
    } catch (const InputError& error) {
      RC_ASSERT(bool(mentions(error.what(), {name})));
      RC_ASSERT(tokenizer::find_invalid_utf8(error.what()) == std::string_view::npos);
    }
  }));
}

}  // namespace
}  // namespace troupe::test
