#include "io/tokenizer/tokenizer.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <ctime>
#include <filesystem>

#include "io/input_file.hpp"
#include "io/tokenizer/unicode.hpp"
#include "tests/io/tokenizer/tokenizer_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr const char* families[] = {"gpt2", "smollm2", "qwen2", "llama3", "bert", "llama2", "mistral"};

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

TEST(Tokenizer, FallsBackOnBytesAndDecodesThem) {
  for (const char* family : {"llama2", "mistral"}) {
    const Tokenizer tokenizer(tokenizer_folder(family));
    EXPECT_TRUE(rc::check([&] {
      const std::string text = "a" + random_text();
      RC_PRE(text.find("\u2581") == std::string::npos);
      RC_ASSERT(tokenizer.decode(tokenizer.encode(text, false)) == text);
    }));
  }
}

TEST(Tokenizer, DecodesAContinuationOneTokenAtATime) {
  for (const char* family : families) {
    const Tokenizer tokenizer(tokenizer_folder(family));
    EXPECT_TRUE(rc::check([&] {
      Ids ids = tokenizer.encode("the");
      std::string text = tokenizer.decode(ids);
      for (const int32_t id : *rc::gen::container<Ids>(rc::gen::resize(100, rc::gen::inRange(0, 450)))) {
        text += tokenizer.decode_continuation({&id, 1});
        ids.push_back(id);
      }
      RC_ASSERT(text == tokenizer.decode(ids));
    })) << family;
  }
  const Tokenizer llama2(tokenizer_folder("llama2"));
  EXPECT_EQ(llama2.decode(llama2.encode("the end", false)), "the end");
  EXPECT_EQ(llama2.decode_continuation(llama2.encode("the end", false)), " the end");
}

TEST(Tokenizer, ShowsEachTokenAsText) {
  const Tokenizer llama2(tokenizer_folder("llama2"));
  EXPECT_EQ(llama2.token_text(llama2.id_of("\u2581").value()), " ");
  EXPECT_EQ(llama2.token_text(llama2.id_of("<0x0A>").value()), "\n");
  EXPECT_EQ(llama2.token_text(llama2.id_of("<0xE2>").value()), "\\xE2");
  EXPECT_EQ(llama2.token_text(llama2.id_of("</s>").value()), "</s>");
  EXPECT_EQ(llama2.token_text(llama2.size()), "");
  const Tokenizer bert(tokenizer_folder("bert"));
  EXPECT_EQ(bert.token_text(bert.id_of("the").value()), " the");
  EXPECT_EQ(bert.token_text(bert.id_of("##e").value()), "e");
  EXPECT_EQ(bert.id_of("no such token"), std::nullopt);
}

TEST(Tokenizer, SizeCoversAddedTokensAndGaps) {
  const int64_t size = Tokenizer(tokenizer_folder("gpt2")).size();
  const Scratch scratch;
  const Tokenizer added(write_patched(scratch, "gpt2", R"({"added_tokens": [{"content": "<a>"}]})"));
  EXPECT_EQ(added.id_of("<a>"), size);
  EXPECT_EQ(added.size(), size + 1);
  EXPECT_EQ(Tokenizer(write_patched(scratch, "gpt2", R"({"model": {"vocab": {"far": 999}}})")).size(), 1000);
}

std::vector<std::string> pieces_of(const Tokenizer& tokenizer, const std::string& text) {
  std::vector<std::string> pieces;
  for (const Range span : tokenizer.encode_with_spans(text, true).spans) {
    if (pieces.empty() || span.empty() || text.substr(span.begin, span.size()) != pieces.back())
      pieces.push_back(text.substr(span.begin, span.size()));
  }
  return pieces;
}

TEST(Tokenizer, TracesTokensThroughNormalizers) {
  using Pieces = std::vector<std::string>;
  EXPECT_EQ(pieces_of(Tokenizer(tokenizer_folder("bert")), " \u200bTHE\u0301\t\u8239[SEP]\u00c0,"),
            (Pieces{"", "THE\u0301", "\u8239", "[SEP]", "\u00c0", ",", ""}));
  EXPECT_EQ(pieces_of(Tokenizer(tokenizer_folder("qwen2")), "u\u0308\u1112\u1161\u11ab\u0416<|end|>\u212b"),
            (Pieces{"u\u0308", "\u1112\u1161\u11ab", "\u0416", "<|end|>", "\u212b"}));
}

TEST(Tokenizer, SpansAreOrderedAndMeetAtAnAddedToken) {
  for (const char* family : families) {
    const Tokenizer tokenizer(tokenizer_folder(family));
    const std::string mark = tokenizer.eos_token().value_or("[SEP]");
    EXPECT_TRUE(rc::check([&] {
      const std::string before = random_text();
      const std::string text = before + mark + random_text();
      const Encoding encoding = tokenizer.encode_with_spans(text, true);
      RC_ASSERT(encoding.ids == tokenizer.encode(text));
      RC_ASSERT(encoding.spans.size() == encoding.ids.size());
      Range last;
      for (const Range span : encoding.spans) {
        RC_ASSERT(last.begin <= span.begin && last.end <= span.end && span.end <= std::ssize(text));
        RC_ASSERT(tokenizer::find_invalid_utf8(text.substr(span.begin, span.size())) == std::string::npos);
        last = span;
      }
      const Range at_mark = encoding.spans[tokenizer.encode(before).size() - (mark == "[SEP]" ? 1 : 0)];
      RC_ASSERT(at_mark.begin == std::ssize(before) && at_mark.size() == std::ssize(mark));
    })) << family;
  }
}

TEST(Tokenizer, CutsTheLongerSegmentFirst) {
  const Tokenizer bert(tokenizer_folder("bert"));
  const auto id = [&](const char* token) { return bert.id_of(token).value(); };
  const Segments cut = bert.encode_segments("a b c d", "e", 6);
  EXPECT_EQ(cut.ids, (Ids{id("[CLS]"), id("a"), id("b"), id("[SEP]"), id("e"), id("[SEP]")}));
  EXPECT_EQ(cut.types, (Ids{0, 0, 0, 0, 1, 1}));
  EXPECT_TRUE(cut.truncated);
  EXPECT_FALSE(bert.encode_segments("a b c d", "e", 8).truncated);
  EXPECT_TRUE(refuses([&] { bert.encode_segments("a", "b", 2); }, {"max_length 2", "3 special tokens"}));

  const Scratch scratch;
  scratch.write("tokenizer_config.json", R"({"truncation_side": "left"})");
  EXPECT_EQ(Tokenizer(write_patched(scratch, "bert", "{}")).encode_segments("a b c", std::nullopt, 3).ids,
            (Ids{id("[CLS]"), id("c"), id("[SEP]")}));
}

// transformers 5 rebuilds the pipeline from the class, and then loses the spaces of such a file.
TEST(Tokenizer, TheFileDecidesWhateverClassItIsLabelled) {
  const Scratch scratch;
  scratch.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizerFast", "legacy": true})");
  scratch.write("config.json", R"({"model_type": "llama"})");
  const Tokenizer labelled(write_patched(scratch, "gpt2", "{}"));
  EXPECT_EQ(labelled.encode("two words"), Tokenizer(tokenizer_folder("gpt2")).encode("two words"));
  EXPECT_EQ(labelled.decode(labelled.encode("two words")), "two words");
  EXPECT_TRUE(labelled.special_tokens().empty());
}

TEST(Tokenizer, FindsSpecialTokensByNameOrByClass) {
  using Roles = std::map<std::string, std::string>;
  EXPECT_EQ(Tokenizer(tokenizer_folder("bert")).special_tokens(), (Roles{{"cls_token", "[CLS]"},
                                                                         {"mask_token", "[MASK]"},
                                                                         {"pad_token", "[PAD]"},
                                                                         {"sep_token", "[SEP]"},
                                                                         {"unk_token", "[UNK]"}}));
  const Scratch scratch;
  scratch.write("config.json", R"({"model_type": "mistral"})");
  scratch.write("tokenizer_config.json", R"({"bos_token": null, "pad_token": {"content": "</s>"}})");
  EXPECT_EQ(Tokenizer(write_patched(scratch, "mistral", "{}")).special_tokens(),
            (Roles{{"eos_token", "</s>"}, {"pad_token", "</s>"}, {"unk_token", "<unk>"}}));
}

TEST(Tokenizer, GivesAModelTypeTheSpecialTokensOfItsClass) {
  const Scratch scratch;
  const auto tokens_of = [&](std::string_view type) {
    scratch.write("config.json", fmt::format(R"({{"model_type": "{}"}})", type));
    std::string tokens;
    for (const auto& [role, token] : Tokenizer(scratch.path()).special_tokens()) tokens += role[0] + token;
    return tokens;
  };
  write_patched(scratch, "xlm_roberta", "{}");
  for (const char* type : {"roberta", "xlm-roberta"})
    EXPECT_EQ(tokens_of(type), "b<s>c<s>e</s>m<mask>p<pad>s</s>u<unk>") << type;
  write_patched(
      scratch, "llama2",
      R"({"added_tokens": [{"content": "<bos>"}, {"content": "<eos>"}, {"content": "<|endoftext|>"}]})");
  for (const char* type : {"gemma2", "gemma3", "gemma3_text"})
    EXPECT_EQ(tokens_of(type), "b<bos>e<eos>u<unk>") << type;
  for (const char* type : {"qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "qwen3_5_moe"})
    EXPECT_EQ(tokens_of(type), "e<|endoftext|>p<|endoftext|>u<|endoftext|>") << type;
  for (const char* type : {"granite", "olmo2", "phi3"}) EXPECT_EQ(tokens_of(type), "") << type;
}

TEST(Tokenizer, TakesTheStepsOfRobertasClass) {
  const Scratch scratch;
  write_patched(scratch, "gpt2",
                R"({"added_tokens": [{"id": 440, "content": "<s>"}, {"id": 441, "content": "</s>"}]})");
  scratch.write("config.json", R"({"model_type": "roberta"})");
  const Tokenizer gpt2(tokenizer_folder("gpt2"));
  const int32_t a = gpt2.id_of("a").value();
  const Segments pair = Tokenizer(scratch.path()).encode_segments("a", "a", 9);
  EXPECT_EQ(pair.ids, (Ids{440, a, 441, 441, a, 441}));
  EXPECT_EQ(pair.types, Ids(6, 0));
  scratch.write("tokenizer_config.json", R"({"add_prefix_space": true})");
  EXPECT_EQ(Tokenizer(scratch.path()).encode("the end", false), gpt2.encode(" the end"));
}

TEST(Tokenizer, TakesTheStepsOfXlmRobertasClass) {
  const Scratch scratch;
  write_patched(scratch, "xlm_roberta", R"({"post_processor": null,
      "pre_tokenizer": {"pretokenizers": [{"type": "Metaspace", "replacement": "\u2581"}]}})");
  const std::string text = "\ufb01ne  end ";
  const Ids wanted = Tokenizer(tokenizer_folder("xlm_roberta")).encode(text);
  EXPECT_NE(Tokenizer(scratch.path()).encode(text), wanted);
  scratch.write("config.json", R"({"model_type": "xlm-roberta"})");
  EXPECT_EQ(Tokenizer(scratch.path()).encode(text), wanted);
  // A file of another kind is only mislabelled.
  EXPECT_EQ(Tokenizer(write_patched(scratch, "gpt2", "{}")).encode(text),
            Tokenizer(tokenizer_folder("gpt2")).encode(text));
}

TEST(Tokenizer, BuildsBertFromItsWordList) {
  const Scratch scratch;
  scratch.write("vocab.txt",
                "\xEF\xBB\xBF[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\ntide\r\n##s\r\nTide\r\n!");
  EXPECT_EQ(Tokenizer(scratch.path()).encode("T\u00efdes! [MASK][PAD] x"), (Ids{2, 5, 6, 8, 4, 0, 1, 3}));
  scratch.write("tokenizer_config.json", R"({"do_lower_case": false})");
  scratch.write("added_tokens.json", R"({"ebb": 9})");
  const Tokenizer cased(scratch.path());
  EXPECT_EQ(cased.encode_segments("Tides", "ebb", 9).ids, (Ids{2, 7, 6, 3, 9, 3}));
  EXPECT_EQ(cased.decode(Ids{7, 6, 5, 8}), "Tides tide!");
}

TEST(Tokenizer, SaysHowToConvertOtherForms) {
  const Scratch scratch;
  const auto open = [&] { const Tokenizer tokenizer(scratch.path()); };
  scratch.write("vocab.txt", "[UNK]\n\xFF\n");
  EXPECT_TRUE(refuses(open, {"vocab.txt:2", "UTF-8"}));
  scratch.write("vocab.txt", "[UNK]\n[SEP]\n");
  EXPECT_TRUE(refuses(open, {"vocab.txt", "cls_token '[CLS]'"}));
  scratch.write("tokenizer_config.json", R"({"tokenizer_class": "BertJapaneseTokenizer"})");
  EXPECT_TRUE(refuses(open, {"bertjapanese", "AutoTokenizer"}));
  scratch.write("tokenizer.model", "pieces");
  EXPECT_TRUE(refuses(open, {"tokenizer.model but no tokenizer.json", "sentencepiece", "AutoTokenizer"}));
}

TEST(Tokenizer, RefusesStepsThatSwellTheText) {
  const Scratch scratch;
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"},)";
  const Tokenizer tokenizer(write_patched(scratch, "qwen2",
                                          R"({"normalizer": {"type": "Sequence", "normalizers": [)" +
                                              repeated(doubling, 40) + R"({"type": "NFC"}]}})"));
  EXPECT_TRUE(refuses([&] { tokenizer.encode("a"); }, {"limit", "tokenizer.json"}));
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
  EXPECT_TRUE(refuses_patch(R"({"model": {"type": "Bigram"}})", {"tokenizer.json: model", "Bigram"}));
  EXPECT_TRUE(refuses_patch(R"({"normalizer": {"type": "Nmt"}})", {"normalizer", "Nmt"}));
  EXPECT_TRUE(refuses_patch(R"({"pre_tokenizer": {"pretokenizers": [{"type": "UnicodeScripts"}]}})",
                            {"pre_tokenizer.pretokenizers[0]", "UnicodeScripts"}));
  EXPECT_TRUE(refuses_patch(R"({"post_processor": {"type": "Padding"}})", {"post_processor", "Padding"}));
  EXPECT_TRUE(refuses_patch(R"({"decoder": {"type": "CTC"}})", {"decoder", "CTC"}));
}

TEST(Tokenizer, RefusesUnknownOptionsByName) {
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
  EXPECT_TRUE(refuses_patch(R"({"decoder": {"type": "Metaspace", "replacement": "__"}})", {"one character"}));
  EXPECT_TRUE(
      refuses_patch(R"({"decoder": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "x"}})",
                    {"prepend_scheme", "always, first and never"}));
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

TEST(Tokenizer, LimitsItsFiles) {
  const Scratch scratch;
  const auto open = [&] { const Tokenizer tokenizer(scratch.path()); };
  scratch.write("vocab.txt", std::string(5'000'001, '\n'));
  EXPECT_TRUE(refuses(open, {"vocab.txt", "limit of 5000000 lines"}));
  for (const char* name : {"vocab.txt", "tokenizer.json", "tokenizer_config.json"}) {
    std::filesystem::resize_file(scratch.write(name, "{}"), largest_input_file + 1);
    EXPECT_TRUE(refuses(open, {name, "more than 268435456 bytes"}));
  }
}

TEST(Tokenizer, LimitsItsSteps) {
  const std::string half = R"({"type": "Sequence", "normalizers": [)" + repeated(R"({"type": "NFC"},)", 128) +
                           R"({"type": "NFC"}]})";
  EXPECT_TRUE(
      refuses_patch(R"({"normalizer": {"type": "Sequence", "normalizers": [)" + half + "," + half + "]}}",
                    {"tokenizer.json: normalizer", "limit of 256 steps", "input_ids"}));
  EXPECT_TRUE(
      refuses_patch(R"({"normalizer": {"type": "Prepend", "prepend": ")" + repeated("a", 257) + "\"}}",
                    {"normalizer.prepend", "the limit is 256"}));
  EXPECT_TRUE(refuses_patch(R"({"post_processor": {"type": "TemplateProcessing", "single": [)" +
                                repeated(R"({"Sequence": {"id": "A"}},)", 1025) +
                                R"({}], "add_prefix_space": null, "trim_offsets": null, "use_regex": null}})",
                            {"post_processor.single", "limit of 1024 tokens"}));
}

TEST(Tokenizer, LimitsItsTokens) {
  const auto added = [](const std::string& tokens) { return R"({"added_tokens": [)" + tokens + "]}"; };
  const auto token = [](size_t bytes) {
    return R"({"normalized": false, "content": ")" + std::string(bytes, 'a') + "\"}";
  };
  EXPECT_TRUE(refuses_patch(added(token(4097)), {"added_tokens[0].content", "the limit is 4096"}));
  EXPECT_TRUE(refuses_patch(added(repeated(token(4096) + ",", 2048) + token(1)),
                            {"tokenizer.json: added_tokens", "the limit is 8388608"}));

  const Scratch scratch;
  const std::string patch = R"({"model": {"vocab": {")" + repeated("a", 1025) + R"(": 999}}})";
  EXPECT_TRUE(refuses([&] { const Tokenizer tokenizer(write_patched(scratch, "bert", patch)); },
                      {"model.vocab", "the limit is 1024"}));
}

TEST(Tokenizer, LimitsItsPatterns) {
  const auto splitting_by = [](const std::string& pattern) {
    return R"({"pre_tokenizer": {"pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" +
           pattern + "\"}}]}}";
  };
  EXPECT_TRUE(refuses_patch(splitting_by(repeated("a", 16385)), {"pattern.Regex", "the limit is 16384"}));

  const Scratch scratch;
  const Tokenizer tokenizer(write_patched(scratch, "qwen2", splitting_by("(a+)+$")));
  EXPECT_TRUE(
      refuses([&] { tokenizer.encode(repeated("a", 64) + "b"); },
              {"tokenizer.json: pre_tokenizer.pretokenizers[0].pattern", "10000000 steps", "input_ids"}));
}

}  // namespace
}  // namespace troupe::test
