// Compares the tokenizer with what the `tokenizers` library gave for the fixtures.
#include <gtest/gtest.h>
#include <pcre2.h>

#include <nlohmann/json.hpp>

#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"
#include "tests/io/tokenizer/tokenizer_fixtures.hpp"

namespace troupe::tokenizer {
namespace {

using nlohmann::json;

json read_fixture(std::string_view name) {
  return json::parse(read_file(test::fixture("tokenizers") / name));
}

std::string every_character() {
  std::string text;
  for (char32_t character = 0; character < 0x110000; ++character) {
    if (character < 0xD800 || character >= 0xE000) append_character(text, character);
  }
  return text;
}

TEST(Reference, GivesTheSameIdsForEachFamily) {
  const json expected = read_fixture("expected.json");
  const std::vector<std::string> texts = expected["texts"];
  for (const char* family :
       {"gpt2", "smollm2", "qwen2", "llama3", "bert", "llama2", "mistral", "xlm_roberta"}) {
    const Tokenizer tokenizer(test::tokenizer_folder(family));
    const std::vector<std::vector<int32_t>> ids = expected[family];
    ASSERT_EQ(ids.size(), texts.size());
    for (size_t i = 0; i < texts.size(); ++i)
      EXPECT_EQ(tokenizer.encode(texts[i]), ids[i]) << family << ": " << texts[i];
  }
}

TEST(Reference, GivesTheSameSpans) {
  const json expected = read_fixture("expected.json");
  const std::vector<std::string> texts = expected["texts"];
  ASSERT_FALSE(expected["spans"].empty());
  for (const auto& [family, checksum] : expected["spans"].items()) {
    const Tokenizer tokenizer(test::tokenizer_folder(family));
    std::vector<std::vector<std::vector<int64_t>>> spans;
    for (const std::string& text : texts) {
      spans.emplace_back();
      for (const Range span : tokenizer.encode_with_spans(text, false).spans)
        spans.back().push_back({span.begin, span.end});
    }
    EXPECT_EQ(test::checksum(json(spans).dump()), checksum.get<uint32_t>()) << family;
  }
}

json segments_of(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  json results;
  for (const int64_t limit : {4, 5, 11, 24, 1000}) {
    for (size_t i = 0; i + 1 < texts.size(); ++i) {
      for (const Segments& segments : {tokenizer.encode_segments(texts[i], std::nullopt, limit),
                                       tokenizer.encode_segments(texts[i], texts[i + 1], limit)})
        results.push_back(json::array({segments.ids, segments.types}));
    }
  }
  return results;
}

TEST(Reference, GivesTheSameResultsForEachOption) {
  const std::vector<std::string> texts = read_fixture("expected.json")["texts"];
  const json variants = read_fixture("variants.json");
  ASSERT_FALSE(variants.empty());
  const test::Scratch scratch;
  for (const auto& [name, variant] : variants.items()) {
    const Tokenizer tokenizer(
        test::write_patched(scratch, variant["family"].get<std::string>(), variant["patch"].dump()));
    json ids;
    json decoded;
    for (const std::string& text : texts) {
      const std::vector<int32_t> plain = tokenizer.encode(text);
      const Encoding traced = tokenizer.encode_with_spans(text, true);
      EXPECT_EQ(traced.ids, plain) << name;
      EXPECT_EQ(traced.spans.size(), plain.size()) << name;
      ids.push_back(plain);
      decoded.push_back(tokenizer.decode(plain));
    }
    EXPECT_EQ(test::checksum(ids.dump()), variant["checksum"].get<uint32_t>()) << name;
    if (!variant.contains("decoded")) continue;
    EXPECT_EQ(test::checksum(decoded.dump()), variant["decoded"].get<uint32_t>()) << name;
    EXPECT_EQ(test::checksum(segments_of(tokenizer, texts).dump()), variant["segments"].get<uint32_t>())
        << name;
  }
}

// Characters from after Unicode 16 are unassigned to `tokenizers`, and have no stand-ins.
bool system_unicode_is_newer() {
  char version[32] = {};
  pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version);
  return std::stoi(version) > 16;
}

TEST(Reference, ClassifiesEveryCharacterAlike) {
  if (system_unicode_is_newer()) GTEST_SKIP() << "PCRE2 knows a later Unicode than tokenizers does";
  const std::string text = every_character();
  const json classes = read_fixture("unicode.json")["classes"];
  for (const auto& [name, expected] : classes.items()) {
    std::vector<Range> matches;
    Pattern::expression(name + "+").find_all(text, matches);
    std::string members;
    for (const Range match : matches) members.append(text, match.begin, match.size());
    EXPECT_EQ(test::checksum(members), expected.get<uint32_t>()) << name;
  }
}

uint32_t checksum_of_words(json description, std::string bytes) {
  const TracedText text{.bytes = std::move(bytes)};
  const Words words = PreTokenizer(Component(std::move(description), "test")).split(text, text.all());
  std::string joined;
  for (const Range word : words.ranges) joined.append(joined.empty() ? "" : "|").append(words[word]);
  return test::checksum(joined);
}

uint32_t checksum_of_normalized(const std::string& type, std::string_view text, bool traced) {
  const Normalizer normalizer(Component(json{{"type", type}}, "test"));
  return test::checksum(normalizer.apply(TracedText::of(text, {0, std::ssize(text)}, traced)).bytes);
}

TEST(Reference, FindsTheSameDigits) {
  EXPECT_EQ(checksum_of_words({{"type", "Digits"}, {"individual_digits", true}}, every_character()),
            read_fixture("unicode.json")["digits"].get<uint32_t>());
}

TEST(Reference, SplitsAtEveryCharacterAlike) {
  if (system_unicode_is_newer()) GTEST_SKIP() << "the system knows a later Unicode than tokenizers does";
  const std::string characters = every_character();
  std::string text;
  for (size_t offset = 0, count = 0; count < 0x20000; ++count)
    append_character(text.append(count == 0 ? "" : "a"), next_character(characters, offset));
  const json types = read_fixture("unicode.json")["pre_tokenizers"];
  ASSERT_FALSE(types.empty());
  for (const auto& [name, expected] : types.items())
    EXPECT_EQ(checksum_of_words({{"type", name}}, text), expected.get<uint32_t>()) << name;
}

TEST(Reference, RewritesEveryCharacterAlike) {
  if (system_unicode_is_newer()) GTEST_SKIP() << "the system knows a later Unicode than tokenizers does";
  const std::string text = every_character();
  const json types = read_fixture("unicode.json")["normalizers"];
  ASSERT_FALSE(types.empty());
  for (const auto& [name, expected] : types.items())
    EXPECT_EQ(checksum_of_normalized(name, text, false), expected.get<uint32_t>()) << name;
}

TEST(Reference, NormalizesEveryCharacterAlike) {
  const std::string characters = every_character();
  std::string text = characters;
  for (size_t offset = 0, count = 0; count < 0x20000; ++count) {
    const char32_t character = next_character(characters, offset);
    for (const char32_t part : {U'a', U'\u0345', character, U'\u0334', character})
      append_character(text, part);
  }
  const json forms = read_fixture("unicode.json")["forms"];
  for (const auto& [name, expected] : forms.items()) {
    for (const bool traced : {false, true})
      EXPECT_EQ(checksum_of_normalized(name, text, traced), expected.get<uint32_t>()) << name;
  }
}

}  // namespace
}  // namespace troupe::tokenizer
