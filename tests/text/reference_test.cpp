// Compares the tokenizer with what the `tokenizers` library gave for the fixtures.
#include <gtest/gtest.h>
#include <pcre2.h>

#include <nlohmann/json.hpp>

#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"
#include "tests/text/tokenizer_fixtures.hpp"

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
  for (const char* family : {"gpt2", "smollm2", "qwen2", "llama3"}) {
    const Tokenizer tokenizer(test::tokenizer_folder(family));
    const std::vector<std::vector<int32_t>> ids = expected[family];
    ASSERT_EQ(ids.size(), texts.size());
    for (size_t i = 0; i < texts.size(); ++i)
      EXPECT_EQ(tokenizer.encode(texts[i]), ids[i]) << family << ": " << texts[i];
  }
}

TEST(Reference, GivesTheSameIdsForEachOption) {
  const std::vector<std::string> texts = read_fixture("expected.json")["texts"];
  const json variants = read_fixture("variants.json");
  ASSERT_FALSE(variants.empty());
  const test::Scratch scratch;
  for (const auto& [name, variant] : variants.items()) {
    const Tokenizer tokenizer(
        test::write_patched(scratch, variant["family"].get<std::string>(), variant["patch"].dump()));
    json ids;
    for (const std::string& text : texts) ids.push_back(tokenizer.encode(text));
    EXPECT_EQ(test::checksum(ids.dump()), variant["checksum"].get<uint32_t>()) << name;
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

TEST(Reference, FindsTheSameDigits) {
  const test::Scratch scratch;
  const Component digits(scratch.write("digits.json", R"({"type": "Digits", "individual_digits": true})"));
  const Words words = PreTokenizer(digits).split(every_character());
  std::string joined;
  for (const Range word : words.ranges) joined.append(joined.empty() ? "" : "|").append(words[word]);
  EXPECT_EQ(test::checksum(joined), read_fixture("unicode.json")["digits"].get<uint32_t>());
}

TEST(Reference, NormalizesEveryCharacterAlike) {
  const std::string characters = every_character();
  std::string text = characters;
  for (size_t offset = 0, count = 0; count < 0x20000; ++count) {
    const char32_t character = next_character(characters, offset);
    for (const char32_t part : {U'a', U'\u0345', character, U'\u0334', character})
      append_character(text, part);
  }
  const test::Scratch scratch;
  const json forms = read_fixture("unicode.json")["forms"];
  for (const auto& [name, expected] : forms.items()) {
    const Component form(scratch.write("form.json", json{{"type", name}}.dump()));
    EXPECT_EQ(test::checksum(Normalizer(form).apply(text)), expected.get<uint32_t>()) << name;
  }
}

}  // namespace
}  // namespace troupe::tokenizer
