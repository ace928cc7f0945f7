// The unigram model and the Precompiled normalizer, on vocabularies and tables made for each case.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <map>
#include <nlohmann/json.hpp>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/tokenizer/tokenizer_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using PieceIds = std::vector<int32_t>;
using PieceScores = std::map<std::string, double>;

Tokenizer unigram_of(const std::string& model, const std::string& normalizer = "null") {
  const Scratch scratch;
  scratch.write("tokenizer.json", R"({"model": )" + model + R"(, "normalizer": )" + normalizer + "}");
  return Tokenizer(scratch.path());
}

// Tries every cut.
double best_score_of(const std::string& word, const PieceScores& scores) {
  double best = word.empty() ? 0 : -1e9;
  for (const auto& [piece, score] : scores) {
    if (word.starts_with(piece))
      best = std::max(best, score + best_score_of(word.substr(piece.size()), scores));
  }
  return best;
}

TEST(Unigram, FindsTheCutThatScoresHighest) {
  const auto letters = [](int most) {
    std::string text;
    for (int count = *rc::gen::inRange(1, most + 1); count > 0; --count)
      text += *rc::gen::element<std::string>("a", "b", "é");
    return text;
  };
  EXPECT_TRUE(rc::check([&] {
    PieceScores scores{{"a", -4}, {"b", -4}, {"é", -4}};
    for (int count = 0; count < 12; ++count) scores[letters(4)] = -*rc::gen::inRange(1, 40) / 4.0;
    nlohmann::json pieces = nlohmann::json::array();
    for (const auto& [piece, score] : scores) pieces.push_back({piece, score});
    const Tokenizer tokenizer = unigram_of(nlohmann::json{{"vocab", pieces}}.dump());
    const std::string word = letters(10);
    const Encoding encoding = tokenizer.encode_with_spans(word, false);
    std::string joined;
    double total = 0;
    for (size_t index = 0; index < encoding.ids.size(); ++index) {
      const std::string piece = word.substr(encoding.spans[index].begin, encoding.spans[index].size());
      RC_ASSERT(tokenizer.id_of(piece) == encoding.ids[index]);
      joined += piece;
      total += scores.at(piece);
    }
    RC_ASSERT(joined == word);
    RC_ASSERT(total == best_score_of(word, scores));
  }));
}

TEST(Unigram, GivesATieToTheLongerLastPiece) {
  EXPECT_EQ(unigram_of(R"({"vocab": [["a", -2], ["aa", -3]]})").encode("aaa"), (PieceIds{0, 1}));
}

TEST(Unigram, FusesUnknownCharactersOrFallsBackOnAllTheirBytes) {
  const std::string pieces = R"({"unk_id": 0, "vocab": [["?", 0], ["a", -1], ["<0xC3>", 0], ["<0xA9>", 0]])";
  EXPECT_EQ(unigram_of(pieces + "}").encode("aééaxé"), (PieceIds{1, 0, 1, 0}));
  EXPECT_EQ(unigram_of(pieces + R"(, "byte_fallback": true})").encode("aééaxé"),
            (PieceIds{1, 2, 3, 2, 3, 1, 0}));
  const Tokenizer without = unigram_of(R"({"vocab": [["a", -1]]})");
  EXPECT_TRUE(refuses([&] { without.encode("aé"); }, {"'é'", "unk_id"}));
}

TEST(Unigram, RefusesMalformedVocabularies) {
  const auto refused = [](const std::string& model, std::initializer_list<std::string_view> parts) {
    return refuses([&] { unigram_of(model); }, parts);
  };
  EXPECT_TRUE(refused(R"({"vocab": []})", {"model.vocab", "at least one"}));
  EXPECT_TRUE(refused(R"({"vocab": [["a"]]})", {"vocab[0]", "its score"}));
  EXPECT_TRUE(refused(R"({"vocab": [["a", "b"]]})", {"vocab[0][1]", "a number"}));
  EXPECT_TRUE(refused(R"({"vocab": [["a", 0]], "unk_id": 1})", {"unk_id", "only 1"}));
  EXPECT_TRUE(refused(R"({"vocab": [["a", 0]], "alpha": 0.1})", {"model.alpha"}));
  EXPECT_TRUE(refused(R"({"type": "Unigram", "vocab": {"a": 0}})", {"model.vocab", "a list"}));
  EXPECT_TRUE(refused(R"({"type": "BPE", "vocab": [["a", 0]], "merges": []})", {"model.vocab", "an object"}));
  EXPECT_TRUE(refused(R"({"vocab": [[")" + repeated("a", 1025) + R"(", 0]]})", {"the limit is 1024"}));
}

TEST(Precompiled, TracesEachTokenToTheCharactersThatItReplaced) {
  const std::string text = "\u200b\u00bd \ufb01\u0301";
  const Encoding encoding = Tokenizer(tokenizer_folder("xlm_roberta")).encode_with_spans(text, false);
  EXPECT_EQ(encoding.spans.front(), (Range{3, 5}));
  EXPECT_EQ(encoding.spans.back(), (Range{6, 11}));
}

TEST(Precompiled, RefusesADamagedTable) {
  const auto refused = [](const std::string& table, std::string_view problem) {
    const std::string normalizer = R"({"type": "Precompiled", "precompiled_charsmap": ")" + table + "\"}";
    return refuses([&] { unigram_of(R"({"vocab": [["a", 0]], "unk_id": 0})", normalizer).encode("\x01"); },
                   {"normalizer.precompiled_charsmap", problem});
  };
  EXPECT_TRUE(refused("a b", "Base64"));
  // No bytes; a trie of 8 bytes with 4 there; a replacement that is the byte FF.
  for (const char* table : {"", "CAAAAAAAAAA=", "BAAAAAAAAAD/"})
    EXPECT_TRUE(refused(table, "not a table")) << table;
  // The key 01, whose leaf lies outside the trie, and then whose replacement lies outside the table.
  for (const char* table : {"CAAAAAAAAAABQQAA", "DAAAAAAAAAABDQAACQAAgA=="})
    EXPECT_TRUE(refused(table, "not a table")) << table;
}

}  // namespace
}  // namespace troupe::test
