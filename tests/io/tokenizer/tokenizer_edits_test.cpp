#include "io/tokenizer/tokenizer_edits.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <set>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/tokenizer/tokenizer_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;

class TokenizerEdits : public testing::Test {
 protected:
  Tokenizer edited(const fs::path& from) const {
    write_edited_tokenizer(settings, from, result.path());
    return Tokenizer(result.path());
  }

  testing::AssertionResult refused(std::initializer_list<std::string_view> parts) const {
    return refuses([&] { edited(tokenizer_folder("gpt2")); }, parts);
  }

  std::set<std::string> written() const {
    std::set<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(result.path()))
      names.insert(entry.path().filename());
    return names;
  }

  Settings settings;
  Scratch source;
  Scratch result;
  int32_t size = static_cast<int32_t>(Tokenizer(tokenizer_folder("gpt2")).size());
};

TEST_F(TokenizerEdits, TakesATemplateAsText) {
  settings.chat_template = "{{ messages[0].content }}";
  ASSERT_TRUE(edits_tokenizer(settings));
  edited(tokenizer_folder("gpt2"));
  EXPECT_EQ(read_file(result / "chat_template.jinja"), settings.chat_template);
  settings.chat_template_path = "other.jinja";
  EXPECT_TRUE(refused({"chat_template and chat_template_path"}));
  settings = {.chat_template = "chatml"};
  EXPECT_TRUE(refused({"'chatml'", "no Jinja template", "chat_template_path"}));
}

TEST_F(TokenizerEdits, NumbersTokensAfterAUnigramModelsPieces) {
  const Tokenizer before(tokenizer_folder("xlm_roberta"));
  settings.add_tokens = {"e", "<new>"};
  settings.eos_token = "a";
  const Tokenizer after = edited(tokenizer_folder("xlm_roberta"));
  EXPECT_EQ(after.size(), before.size() + 1);
  EXPECT_EQ(after.id_of("<new>"), before.size());
  const std::string saved = read_file(result / "tokenizer_config.json");
  for (const char* token : {"e", "a", "<mask>", "<new>"})
    EXPECT_TRUE(mentions(saved, {'"' + std::to_string(after.id_of(token).value()) + "\": {"})) << token;
}

TEST_F(TokenizerEdits, CopiesOnlyTheTokenizerAsPlainFiles) {
  for (const char* name : {"vocab.txt", "config.json", "additional_chat_templates/tool_use.jinja"})
    source.write(name, name);
  fs::permissions(source.write("blob", "{}"), fs::perms::owner_read);
  fs::create_symlink("blob", source / "tokenizer.json");
  write_files(result.path(), read_tokenizer_files(source.path()));
  EXPECT_EQ(written(), (std::set<std::string>{"additional_chat_templates", "tokenizer.json", "vocab.txt"}));
  EXPECT_TRUE(fs::exists(result / "additional_chat_templates/tool_use.jinja"));
  const fs::file_status status = fs::symlink_status(result / "tokenizer.json");
  EXPECT_TRUE(fs::is_regular_file(status));
  EXPECT_NE(status.permissions() & fs::perms::owner_write, fs::perms::none);
}

TEST_F(TokenizerEdits, NumbersNewTokensInOrderAndKeepsOldIds) {
  EXPECT_FALSE(edits_tokenizer(settings));
  settings.add_tokens = {"<one>", "t", "<one>", "<|end|>"};
  settings.add_special_tokens = {"<two>", "<stop>"};
  settings.eos_token = "<stop>";
  settings.pad_token = "<|end|>";
  EXPECT_TRUE(edits_tokenizer(settings));
  const int32_t letter = Tokenizer(tokenizer_folder("gpt2")).id_of("t").value();
  const Tokenizer tokenizer = edited(tokenizer_folder("gpt2"));
  EXPECT_EQ(tokenizer.encode("<one>t<two><stop><|end|>"), (Ids{size, letter, size + 1, size + 2, end_id}));
  EXPECT_EQ(tokenizer.size(), size + 3);
  EXPECT_EQ(tokenizer.eos_token(), "<stop>");
  EXPECT_EQ(tokenizer.special_tokens().at("pad_token"), "<|end|>");
}

TEST_F(TokenizerEdits, EditingTwiceChangesNothing) {
  const auto token = rc::gen::element<std::string>("<a>", "<b>", "the", "The", "[SEP]", "</s>", "\u00e9");
  EXPECT_TRUE(rc::check([&] {
    settings.add_tokens = *rc::gen::container<std::vector<std::string>>(token);
    settings.add_special_tokens = *rc::gen::container<std::vector<std::string>>(token);
    settings.eos_token = settings.add_special_tokens.emplace_back(*token);
    const Scratch once;
    write_edited_tokenizer(settings, tokenizer_folder(*rc::gen::element<std::string>("bert", "llama2")),
                           once.path());
    const Tokenizer twice = edited(once.path());
    for (const char* name : {"tokenizer.json", "tokenizer_config.json"})
      RC_ASSERT(read_file(once / name) == read_file(result / name));
    for (const std::string& special : settings.add_special_tokens)
      RC_ASSERT(twice.encode(special, false) == Ids{twice.id_of(special).value()});
  }));
}

TEST_F(TokenizerEdits, FoldsOlderFilesIntoTheConfig) {
  write_patched(source, "gpt2", "{}");
  source.write("config.json", R"({"eos_token_id": 1})");
  source.write("added_tokens.json", R"({"<old>": 440})");
  source.write("special_tokens_map.json", R"({"pad_token": "<pad>", "bos_token": {"content": "<|start|>"}})");
  settings.add_tokens = {"<new>"};
  const Tokenizer tokenizer = edited(source.path());
  EXPECT_EQ(written(), (std::set<std::string>{"tokenizer.json", "tokenizer_config.json"}));
  EXPECT_EQ(tokenizer.encode("<old><pad><new>"), (Ids{size, size + 1, size + 2}));
  EXPECT_EQ(tokenizer.special_tokens(), Tokenizer(source.path()).special_tokens());
}

TEST_F(TokenizerEdits, AddsToABareWordList) {
  source.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ntide\n");
  settings.add_tokens = {"Ebb"};
  settings.add_special_tokens = {"[E1]"};
  EXPECT_EQ(edited(source.path()).encode("EBB Tide[E1]"), (Ids{2, 6, 5, 7, 3}));
}

TEST_F(TokenizerEdits, LeavesNoStaleTemplate) {
  write_patched(source, "gpt2", "{}");
  source.write("tokenizer_config.json", R"({"chat_template": "stale"})");
  source.write("chat_template.json", R"({"chat_template": "stale"})");
  source.write("additional_chat_templates/tool_use.jinja", "stale");
  settings.chat_template_path = source.write("mine.jinja", "\xEF\xBB\xBF{{ messages }}");
  EXPECT_EQ(edited(source.path()).size(), size);
  EXPECT_EQ(written(),
            (std::set<std::string>{"chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}));
  EXPECT_EQ(read_file(result / "chat_template.jinja"), "{{ messages }}");
  EXPECT_EQ(read_file(result / "tokenizer_config.json").find("stale"), std::string::npos);
}

TEST_F(TokenizerEdits, AModelsTemplateBringsItsTokensAndItsEnd) {
  settings.chat_template_path = write_patched(source, "mistral", "{}");
  source.write("tokenizer_config.json", R"({"eos_token": "</s>", "chat_template": [
      {"name": "rag", "template": "other"}, {"name": "default", "template": "chat"}]})");
  const Tokenizer tokenizer = edited(tokenizer_folder("gpt2"));
  EXPECT_EQ(read_file(result / "chat_template.jinja"), "chat");
  EXPECT_EQ(tokenizer.encode("<unk><s></s>"), (Ids{size, size + 1, size + 2}));
  EXPECT_EQ(tokenizer.eos_token(), "</s>");
  settings.eos_token = "<|end|>";
  EXPECT_EQ(edited(tokenizer_folder("gpt2")).eos_token(), "<|end|>");
}

TEST_F(TokenizerEdits, RefusesBadSettingsAndWritesNothing) {
  settings.chat_template_path = source / "absent.jinja";
  EXPECT_TRUE(refused({"chat_template_path", "absent.jinja", "does not exist"}));
  settings.chat_template_path = source.path();
  EXPECT_TRUE(refused({"has no chat template"}));
  settings.chat_template_path = source.write("latin.jinja", "caf\xE9");
  EXPECT_TRUE(refused({"latin.jinja", "UTF-8"}));
  settings.chat_template_path.clear();
  settings.add_special_tokens = {"\xFF"};
  EXPECT_TRUE(refused({"add_special_tokens", "\\xFF"}));
  settings.add_tokens = {""};
  EXPECT_TRUE(refused({"add_tokens", "empty"}));
  EXPECT_TRUE(written().empty());
}

}  // namespace
}  // namespace troupe::test
