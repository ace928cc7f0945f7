#include "io/tokenizer/tokenizer.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <ctime>

#include "io/tokenizer/unicode.hpp"
#include "tests/support/refusal.hpp"
#include "tests/text/tokenizer_fixtures.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;

std::string random_text() {
  const auto characters = *rc::gen::container<std::vector<int>>(rc::gen::oneOf(
      rc::gen::inRange(0, 0x80), rc::gen::inRange(0x80, 0xD800), rc::gen::inRange(0xE000, 0x110000)));
  std::string text;
  for (const int character : characters) tokenizer::append_character(text, character);
  return text;
}

testing::AssertionResult refuses_patch(std::string_view patch,
                                       std::initializer_list<std::string_view> parts) {
  const Scratch scratch;
  return refuses([&] { const Tokenizer tokenizer(write_patched(scratch, "qwen2", patch)); }, parts);
}

TEST(Tokenizer, DecodesWhatItEncoded) {
  const Tokenizer gpt2(tokenizer_folder("gpt2"));
  const Tokenizer llama3(tokenizer_folder("llama3"));
  EXPECT_TRUE(rc::check([&] {
    const std::string text = random_text() + "<|end|>" + random_text();
    RC_ASSERT(gpt2.decode(gpt2.encode(text)) == text);
    RC_ASSERT(llama3.decode(llama3.encode(text, false)) == text);
    RC_ASSERT(llama3.decode(llama3.encode(text)) == "<|start|>" + text);
  }));
}

TEST(Tokenizer, DecodesAddedTokensAndSkipsUnknownIds) {
  const Scratch scratch;
  const Tokenizer tokenizer(write_patched(scratch, "gpt2", R"({"added_tokens": [{"content": "<é>"}]})"));
  const Ids ids = tokenizer.encode("<é>");
  ASSERT_EQ(ids.size(), 1);
  EXPECT_EQ(tokenizer.decode(Ids{-1, ids[0], 1 << 20}), "<é>");
}

TEST(Tokenizer, KeepsTheSyllableAndTheVowelThatDoNotCompose) {
  const Tokenizer tokenizer(tokenizer_folder("qwen2"));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("\u1100\u1161\u11A7")), "\uAC00\u11A7");
}

TEST(Tokenizer, TakesLittleTimeOverVeryLongWords) {
  const Tokenizer tokenizer(tokenizer_folder("qwen2"));
  for (const char* unit : {"the", " ", "\n ", "7", "-", "\u0301\u0323", "<|en"}) {
    const std::string text = repeated(unit, 200'000);
    const std::clock_t start = std::clock();
    const Ids ids = tokenizer.encode(text);
    // Quadratic work would take minutes.
    EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC) << unit;
    EXPECT_EQ(tokenizer.decode(ids).size(), text.size()) << unit;
  }
}

TEST(Tokenizer, MatchesAGroupThatRepeatsManyTimes) {
  const Scratch scratch;
  const Tokenizer tokenizer(write_patched(scratch, "qwen2", R"({"pre_tokenizer": {"pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "(?:ab|c)+"}, "behavior": "Removed"}, {"type": "ByteLevel"}]}})"));
  EXPECT_EQ(tokenizer.encode(repeated("abc", 20'000)), Ids{});
}

TEST(Tokenizer, FindsTheEndOfSequenceToken) {
  const Scratch scratch;
  write_patched(scratch, "gpt2", "{}");
  const auto eos = [&] { return Tokenizer(scratch.path()).eos_token().value_or("none"); };
  EXPECT_EQ(eos(), "none");
  scratch.write("config.json", R"({"eos_token_id": 1})");
  scratch.write("tokenizer_config.json", R"({"eos_token": null})");
  EXPECT_EQ(eos(), "<|start|>");
  scratch.write("tokenizer_config.json", R"({"eos_token": {"content": "<a>", "lstrip": false}})");
  EXPECT_EQ(eos(), "<a>");
  scratch.write("special_tokens_map.json", R"({"eos_token": "<b>"})");
  EXPECT_EQ(eos(), "<b>");
  scratch.write("tokenizer_config.json", R"({"eos_token": "<c>", "added_tokens_decoder": {}})");
  EXPECT_EQ(eos(), "<c>");
}

TEST(Tokenizer, IgnoresSavedTruncationAndPadding) {
  const Scratch scratch;
  const Tokenizer saved(
      write_patched(scratch, "gpt2", R"({"truncation": {"max_length": 2}, "padding": {"pad_id": 0}})"));
  EXPECT_EQ(saved.encode("the last one aboard"),
            Tokenizer(tokenizer_folder("gpt2")).encode("the last one aboard"));
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const Tokenizer tokenizer(tokenizer_folder("qwen2"));
  for (const char* text : {"ab\xFF", "ab\xE2\x82", "ab\xC0\x80", "ab\xED\xA0\x80"})
    EXPECT_TRUE(refuses([&] { tokenizer.encode(text); }, {"UTF-8", "byte 3"}));
}

TEST(Tokenizer, RefusesAMissingOrBrokenFile) {
  const Scratch scratch;
  const auto open = [&] { const Tokenizer tokenizer(scratch.path()); };
  EXPECT_TRUE(refuses(open, {"no tokenizer.json", "input_ids"}));
  scratch.write("tokenizer.json", R"({"model": )");
  EXPECT_TRUE(refuses(open, {"tokenizer.json", "not valid JSON"}));
  scratch.write("tokenizer.json", "version https://git-lfs");
  EXPECT_TRUE(refuses(open, {"git lfs pull"}));
}

TEST(Tokenizer, RefusesUnknownComponentsByName) {
  EXPECT_TRUE(refuses_patch(R"({"model": {"type": "WordPiece"}})", {"tokenizer.json: model", "WordPiece"}));
  EXPECT_TRUE(
      refuses_patch(R"({"normalizer": {"type": "BertNormalizer"}})", {"normalizer", "BertNormalizer"}));
  EXPECT_TRUE(refuses_patch(R"({"pre_tokenizer": {"pretokenizers": [{"type": "Metaspace"}]}})",
                            {"pre_tokenizer.pretokenizers[0]", "Metaspace"}));
  EXPECT_TRUE(refuses_patch(R"({"post_processor": {"type": "RobertaProcessing"}})", {"RobertaProcessing"}));
  EXPECT_TRUE(refuses_patch(R"({"decoder": {"type": "Fuse"}})", {"decoder", "Fuse"}));
  EXPECT_TRUE(refuses_patch(R"({"pre_tokenizer": null})", {"no ByteLevel"}));
}

TEST(Tokenizer, RefusesUnknownOptionsByName) {
  EXPECT_TRUE(refuses_patch(R"({"model": {"byte_fallback": true}})", {"model.byte_fallback"}));
  EXPECT_TRUE(refuses_patch(R"({"model": {"dropout": 0.1}})", {"model.dropout"}));
  EXPECT_TRUE(refuses_patch(R"({"model": {"end_of_word_suffix": "</w>"}})", {"end_of_word_suffix"}));
  EXPECT_TRUE(refuses_patch(R"({"normalizer": {"strict": true}})", {"normalizer.strict"}));
}

TEST(Tokenizer, RefusesMalformedValues) {
  EXPECT_TRUE(refuses_patch(R"({"model": {"merges": ["a b c"]}})", {"merges[0]", "two tokens"}));
  EXPECT_TRUE(refuses_patch(R"({"model": {"merges": [["q", "z"]]}})", {"merges[0]", "'qz'"}));
  EXPECT_TRUE(refuses_patch(R"({"model": {"vocab": {"a": -1}}})", {"vocab.a", "whole number"}));
  EXPECT_TRUE(refuses_patch(R"({"model": {"unk_token": "<none>"}})", {"unk_token", "<none>"}));
  EXPECT_TRUE(refuses_patch(R"({"added_tokens": [{"content": 3}]})", {"added_tokens[0].content", "string"}));
  const std::string nested = repeated(R"({"type": "Sequence", "normalizers": [)", 100) + repeated("]}", 100);
  EXPECT_TRUE(refuses_patch(R"({"normalizer": )" + nested + "}", {"nested"}));
}

TEST(Tokenizer, RefusesPatternsThatTheEnginesReadDifferently) {
  for (const char* pattern :
       {R"(\\w+)", R"(\\h)", R"(\\p{Han})", "[a[b]]", "[a&&b]", "a{1,2}+", "(?m:.)", "(a"}) {
    const std::string patch = fmt::format(
        R"({{"pre_tokenizer": {{"pretokenizers": [{{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "Isolated"}}]}}}})",
        pattern);
    EXPECT_TRUE(refuses_patch(patch, {"pretokenizers[0].pattern", "cannot be used"})) << pattern;
  }
}

}  // namespace
}  // namespace troupe::test
