#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"
#include "tests/io/chat/chat_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

std::string render(std::string_view source, const Json& variables = {}) {
  return template_of(source).render({messages_of({{"user", "Hello"}}), nullptr, &variables});
}

testing::AssertionResult refuses_source(std::string_view source,
                                        std::initializer_list<std::string_view> parts) {
  return refuses([&] { render(source); }, parts);
}

std::string repeated(std::string_view unit, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += unit;
  return text;
}

// Deletes a piece, or puts in a piece of another source or any byte.
std::string mutated(std::string source, const Strings& donors) {
  const auto below = [](size_t end) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, end)); };
  for (size_t edits = 1 + below(2); edits > 0; --edits) {
    const std::string& donor = donors[below(donors.size())];
    const size_t choice = below(5);
    const std::string piece = choice == 0   ? std::string(1, static_cast<char>(below(256)))
                              : choice == 1 ? ""
                                            : donor.substr(below(donor.size()), below(16));
    source.replace(below(source.size() + 1), below(6), piece);
  }
  return source;
}

TEST(TemplateLanguage, RendersAndRefusesWhatJinjaDoes) {
  const Json variables = expectations("snippet_variables").at(0)["snippet_variables"];
  const std::vector<Json> cases = expectations("source");
  ASSERT_GT(cases.size(), 100);
  for (const Json& expected : cases) {
    const std::string source = expected["source"];
    SCOPED_TRACE(source);
    if (expected["text"].is_null())
      EXPECT_TRUE(refuses([&] { render(source, variables); }, {"own.jinja, line 1"}));
    else
      EXPECT_NO_THROW(EXPECT_EQ(render(source, variables), expected["text"].get<std::string>()));
  }
}

TEST(TemplateLanguage, NamesWhatItDoesNotSupportWithItsLine) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"{% include 'other' %}", "'include'"},
      {"{% call m() %}{% endcall %}", "'call'"},
      {"{% for m in messages recursive %}{% endfor %}", "'recursive'"},
      {"{{ range(*[1]) }}", "'*'"},
      {"{{ 'a' | wordwrap }}", "'wordwrap'"},
      {"{{ 'a' is escaped }}", "'escaped'"},
      {"{{ 'a'.zfill(3) }}", "'zfill'"},
      {"{{ lipsum() }}", "'lipsum'"},
      {"{{ '%5.2f' % 1 }}", "'%5.2f'"},
      {"{{ '{:>4}'.format(1) }}", "'{:>4}'"},
      {"{{ strftime_now('%s') }}", "'%s'"},
      {"{{ '\\ud800' }}", "ud800"},
      {"{{ messages | select }}", "generator"},
      {"{% macro m() %}{{ varargs }}{% endmacro %}{{ m() }}", "'varargs'"}};
  for (const auto& [source, name] : cases)
    EXPECT_TRUE(refuses_source("one\r\n{# two\n#}" + source + "\nfour", {"line 3", name, "not supported"}))
        << source;
}

TEST(TemplateLanguage, SaysWhatWentWrong) {
  EXPECT_TRUE(refuses_source("\n{{ raise_exception('No ' ~ messages[0].role) }}", {"line 2: No user"}));
  EXPECT_TRUE(refuses_source("{{ 'a' + messages[0]['name'] }}", {"'+'", "a string", "undefined 'name'"}));
  EXPECT_TRUE(refuses_source("{% if 1 %}\n\n{% for a in b %}{% endfor %}", {"on line 1", "'endif'"}));
  EXPECT_TRUE(refuses_source("a\n\xFF", {"line 2", "UTF-8"}));
}

TEST(TemplateLanguage, LimitsTheSource) {
  EXPECT_TRUE(refuses_source(repeated("a", (1 << 20) + 1), {"more than 1048576 bytes"}));
  for (const char* unit : {"(", "[", "-", "not ", "a[", "a|d(", "1 if 1 else "})
    EXPECT_TRUE(refuses_source("{{ " + repeated(unit, 20'000) + " }}", {"limit of 100"})) << unit;
  EXPECT_TRUE(refuses_source(repeated("{% if 1 %}", 20'000), {"limit of 100"}));
  EXPECT_TRUE(refuses_source("{% set " + repeated("(", 20'000) + " %}", {"limit of 100"}));
  for (const char* unit : {" + 1", ".a", "|d", " or 1"})
    EXPECT_TRUE(refuses_source("{{ a" + repeated(unit, 20'000) + " }}", {"limit of 250"})) << unit;
}

TEST(TemplateLanguage, LimitsTheRendering) {
  const auto growing = [](std::string_view start, std::string_view next) {
    return fmt::format(
        "{{% set n = namespace(x={}) %}}{{% for i in range(999) %}}{{% set n.x = {} %}}{{% endfor %}}", start,
        next);
  };
  EXPECT_TRUE(refuses_source("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"limit of 1000"}));
  EXPECT_TRUE(refuses_source(
      "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% break %}{% endfor %}{% endfor %}",
      {"20000000 steps"}));
  EXPECT_TRUE(refuses_source(growing("'a'", "n.x ~ n.x"), {"64 MiB"}));
  EXPECT_TRUE(refuses_source(growing("[1]", "n.x + n.x"), {"1000000 items"}));
  EXPECT_TRUE(refuses_source(growing("1", "[n.x]"), {"limit of 100"}));
  EXPECT_TRUE(refuses_source(growing("2", "n.x * n.x"), {"120 bits"}));
  EXPECT_TRUE(refuses_source("{{ range(100001) }}", {"own.jinja", "limit of 100000", "chat_template_path"}));
  EXPECT_TRUE(refuses_source("{{ [1] * 10 ** 12 }}", {"1000000 items"}));
  EXPECT_TRUE(refuses_source("{% for i in range(99) %}{{ 'a' * 1000 * 1000 }}{% endfor %}", {"64 MiB"}));
}

TEST(TemplateLanguage, OutlivesTheBlocksThatValuesCameFrom) {
  const std::string kept =
      "{% set n = namespace() %}{% set n.self = n %}{% for a in [1, 2] %}{% macro m() %}{{ a }}"
      "{% endmacro %}{% set n.m = m %}{% set n.loop = loop %}{% endfor %}";
  EXPECT_EQ(render(kept + "{{ n.self.loop.length }}"), "2");
  EXPECT_TRUE(refuses_source(kept + "{{ n.m() }}", {"'m'", "has ended"}));
}

TEST(TemplateLanguage, MutatedTemplatesRenderSoundlyOrAreRefused) {
  const Json variables = expectations("snippet_variables").at(0)["snippet_variables"];
  const Json messages = messages_of({{"system", "Søby"}, {"user", "船"}, {"assistant", "<think>é</think>🚢"}});
  Strings snippets;
  for (const Json& expected : expectations("source")) snippets.push_back(expected["source"]);
  Strings templates;
  for (const char* name : {"brackets", "speakers", "thinker", "turns"})
    templates.push_back(read_file(fixture(fmt::format("chat/{}.jinja", name))));
  int rendered = 0;
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 20; ++round) {
      const std::string source =
          mutated(*rc::gen::elementOf(round % 2 == 0 ? snippets : templates), snippets);
      RenderedChat chat;
      try {
        chat = template_of(source).render_with_spans({messages, nullptr, &variables});
      } catch (const InputError&) {
        continue;
      }
      ++rendered;
      RC_ASSERT(tokenizer::find_invalid_utf8(chat.text) == std::string::npos);
      int64_t end = 0;
      for (const Range span : chat.assistant) {
        RC_ASSERT(end <= span.begin);
        RC_ASSERT(span.begin < span.end);
        end = span.end;
      }
      RC_ASSERT(end <= std::ssize(chat.text));
    }
  }));
  EXPECT_GT(rendered, 100);
}

}  // namespace
}  // namespace troupe::test
