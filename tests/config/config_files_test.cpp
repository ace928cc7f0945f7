#include <rapidcheck.h>

#include "config/compat/hjson.hpp"
#include "config/setting_value.hpp"
#include "config/yaml_tree.hpp"
#include "core/error.hpp"
#include "tests/config/resolved.hpp"
#include "tests/support/encodings.hpp"

namespace troupe::test {
namespace {

using Items = std::vector<std::string>;

TEST(Hjson, ReadsWhatDeepSpeedDoes) {
  const ConfigNode root = read_hjson(R"(# before
{
  "a": 5e8, // one
  b: AdamW /* two
  */ 'c': [1#three
    "x,#y", ],
  d: {e: null, f: s3://bucket/x#1,},
  "g": "\u00e9\ud83d\ude00\n\\",
})",
                                     "ds.json");
  EXPECT_EQ(root.json(),
            "{\n\"a\": \"5e8\", \n\"b\": \"AdamW\", \n\"c\": [\"1\", \n\"x,#y\"], \n"
            "\"d\": {\"e\": null, \"f\": \"s3://bucket/x#1\"}, \n\"g\": \"é😀\\u000a\\\\\"}");
  EXPECT_EQ(root.find("d")->line, 7);
  EXPECT_EQ(read_hjson("a: 1\nb: 2", "ds.json").items.size(), 2);
}

TEST(Hjson, NamesTheLineOfEachFault) {
  const auto refused = [](const std::string& text, std::initializer_list<std::string_view> parts) {
    return refuses([&] { read_hjson(text, "ds.json"); }, parts);
  };
  EXPECT_TRUE(refused("{\"a\": 1,\n\"a\": 1}", {"ds.json:2", "ds.json:1"}));
  EXPECT_TRUE(refused("{\"a\": 1 \"b\": 2}", {"ds.json:1", "comma"}));
  EXPECT_TRUE(refused("{a:\nb: 2}", {"ds.json:2", "missing"}));
  EXPECT_TRUE(refused("{\"a\": {\n\"b\": 2}", {"line 1", "}"}));
  EXPECT_TRUE(refused("{\"a\": \"b}", {"quote"}));
  EXPECT_TRUE(refused("{\"a\": \"\\ud83d\"}", {"surrogate"}));
  EXPECT_TRUE(refused("{} /* x", {"*/"}));
  EXPECT_TRUE(refused("{}\n{}", {"ds.json:2", "follows"}));
  EXPECT_TRUE(refused("{\"a\": [1,,2]}", {"missing"}));
  EXPECT_TRUE(refused(" \n", {"empty"}));
  EXPECT_TRUE(refused(std::string(100'000, '['), {"deeper than 32"}));
}

TEST(Yaml, HasLimitsThatAliasesCannotEscape) {
  const auto refused = [](const std::string& text, std::initializer_list<std::string_view> parts) {
    return refuses([&] { read_yaml(text, "job.yaml"); }, parts);
  };
  EXPECT_EQ(read_yaml("a: &rate 1e-4\nb: *rate", "job.yaml").find("b")->text, "1e-4");
  std::string doubling = "a0: &a0 [x, x]\n";
  for (int level = 1; level < 30; ++level)
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  EXPECT_TRUE(refused(doubling, {"500000 values"}));
  EXPECT_TRUE(refused("a: &a [*a]", {"alias"}));
  EXPECT_TRUE(
      refused("a: " + std::string(100, '[') + std::string(100, ']'), {"job.yaml:1", "deeper than 32"}));
  EXPECT_TRUE(refused(",", {"job.yaml"}));
}

TEST(ConfigFiles, AnyTextIsReadOrRefused) {
  Items pieces{": ", "'''", "\\u", "//", "/*", "*/", "null", "&a", "*a", "- ", "? ", "---"};
  for (const char letter : std::string("{}[],:\"'\\#\n\r a1\xff") + '\0') pieces.emplace_back(1, letter);
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (const std::string& piece : *rc::gen::container<Items>(rc::gen::elementOf(pieces))) text += piece;
    for (const bool is_yaml : {false, true}) {
      ConfigNode tree;
      try {
        tree = is_yaml ? read_yaml(text, "file") : read_hjson(text, "file");
      } catch (const InputError& error) {
        RC_ASSERT(std::string_view(error.what()).starts_with("file"));
        continue;
      }
      RC_ASSERT(read_hjson(tree.json(), "again").json() == tree.json());
    }
  }));
}

TextForm any_form() {
  return {*rc::gen::element(1, 2, 4), *rc::gen::arbitrary<bool>(), *rc::gen::arbitrary<bool>(),
          *rc::gen::element<std::string>("\n", "\r\n", "\r")};
}

TEST(ConfigFiles, MeanTheSameHoweverTheyAreSaved) {
  const Scratch scratch;
  const auto resolve = [&](const TextForm& job, const TextForm& accelerate, const TextForm& deepspeed,
                           bool is_json) {
    const char* yaml = "# café\nrun_name: naïve 😀\nlora_target_modules: [q_proj, \"a,b\"]\nmax_length: 64\n";
    const char* json =
        "{\n\t\"run_name\": \"naïve 😀\",\n\t\"lora_target_modules\": [\"q_proj\", "
        "\"a,b\"],\n\t\"max_length\": 64\n}";
    return Resolved(
        {{"config", scratch.write("job.yaml", saved_as(is_json ? json : yaml, job))},
         {"config_file", scratch.write("accelerate.yaml",
                                       saved_as("num_processes: 4\nmixed_precision: bf16\n", accelerate))},
         {"deepspeed",
          scratch.write("ds.json", saved_as("{\n# über\n\"train_batch_size\": 8e0,\n}\n", deepspeed))}});
  };
  const Resolved clean = resolve({}, {}, {}, false);
  ASSERT_EQ(clean.settings.run_name, "naïve 😀");
  ASSERT_EQ(clean.settings.lora_target_modules, (Items{"q_proj", "a,b"}));
  ASSERT_EQ(clean.settings.per_device_train_batch_size, 2);
  EXPECT_TRUE(rc::check([&] {
    const Resolved again = resolve(any_form(), any_form(), any_form(), *rc::gen::arbitrary<bool>());
    RC_ASSERT(again.all.size() == clean.all.size());
    for (const auto& [name, value] : clean.all) {
      RC_ASSERT(again.all.at(name).origin == value.origin);
      RC_ASSERT(again.all.at(name).text == value.text);
    }
  }));
}

TEST(Lists, TakeArraysAndCommas) {
  const auto items = [](const char* text) { return items_of("add_tokens", {text, "the test"}); };
  EXPECT_EQ(items("q_proj, v_proj,"), (Items{"q_proj", "v_proj"}));
  EXPECT_EQ(items("[A],[B]"), (Items{"[A]", "[B]"}));
  EXPECT_EQ(items("layers\\.\\d{1,2}"), Items{"layers\\.\\d{1,2}"});
  EXPECT_EQ(items(","), Items{","});
  EXPECT_EQ(items("['a,b', \"]\"]"), (Items{"a,b", "]"}));
  EXPECT_EQ(items("[]"), Items{});
  EXPECT_TRUE(refuses([&] { items("[\"a\""); }, {"add_tokens", "]"}));
  EXPECT_TRUE(rc::check([] {
    const auto any = *rc::gen::container<Items>(rc::gen::nonEmpty<std::string>());
    RC_ASSERT(items_of("add_tokens", {list_text(any), "the test"}) == any);
  }));
}

TEST(Lists, AreWrittenAsYamlInAJobFile) {
  const Scratch scratch;
  const Resolved job({{"config", scratch.write("job.yaml",
                                               "add_tokens:\n  - '[A]'\n  - x, y\n"
                                               "dataset_columns: {prompt: question}\n")}});
  EXPECT_EQ(job.settings.add_tokens, (Items{"[A]", "x, y"}));
  EXPECT_EQ(job.settings.dataset_columns, Items{"prompt=question"});
  EXPECT_TRUE(refuses_job({{"config", scratch.write("job.yaml", "add_tokens:\n  - [A]\n")}},
                          {"job.yaml:1", "quotes"}));
}

TEST(JobFile, WhatPastingBringsAlongIsNamed) {
  EXPECT_TRUE(refuses([] { read_yaml("```yaml\nseed: 1\n```\n", "job.yaml"); }, {"job.yaml:1", "```"}));
  for (const std::string line : {"max_length:\u00a064", "max_length: \u00a064", "\u00a0\u00a0max_length: 64"})
    EXPECT_TRUE(
        refuses([&] { read_yaml("seed: 1\n" + line, "job.yaml"); }, {"job.yaml:2", "no-break space"}));
  EXPECT_EQ(read_yaml("run_name: a\u00a0b  #\u00a0c", "job.yaml").items.at(0).text, "a\u00a0b");
}

}  // namespace
}  // namespace troupe::test
