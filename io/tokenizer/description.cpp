#include "io/tokenizer/description.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/token_list.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int64_t most_listed_words = 5'000'000;

[[noreturn]] void refuse_unconverted(const fs::path& folder, std::string_view found,
                                     std::string_view packages) {
  throw InputError(
      "{0} has {1} but no tokenizer.json, which is the form that troupe reads. Write it with:\n"
      "  pip install {2}\n"
      "  python -c \"import transformers as t; "
      "t.AutoTokenizer.from_pretrained('{0}').backend_tokenizer.save('{0}/tokenizer.json')\"",
      folder.string(), found, packages);
}

// A token's id is the number of its line, from 0.
json read_word_list(const fs::path& path) {
  const std::string bytes = read_input_file(path);
  if (std::ranges::count(bytes, '\n') > most_listed_words) {
    throw InputError("{} has more than the limit of {} lines; check that it is the right file", path.string(),
                     most_listed_words);
  }
  std::string_view rest = bytes;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  json vocabulary = json::object();
  for (uint32_t id = 0; !rest.empty(); ++id) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (find_invalid_utf8(line) != std::string_view::npos)
      throw InputError("{}:{}: '{}' is not UTF-8; save the file as UTF-8", path.string(), id + 1,
                       excerpt(line));
    vocabulary[std::string(line.substr(0, start_of_spaces(line, line.size(), 0)))] = id;
  }
  return vocabulary;
}

Component describe_bert(const fs::path& folder, const TokenizerConfig& config) {
  const fs::path path = folder / "vocab.txt";
  TokenRoles roles = config.named_tokens();
  roles.merge(config.default_tokens("bert"));
  json vocabulary = read_word_list(path);
  const auto entry_for = [&](const char* role) {
    const auto named = roles.find(role);
    if (named == roles.end() || !vocabulary.contains(named->second)) {
      throw InputError("{} lacks the {} '{}'; name one of its tokens in tokenizer_config.json", path.string(),
                       role, named == roles.end() ? "" : excerpt(named->second));
    }
    return json::array({named->second, vocabulary[named->second]});
  };
  const Component& options = config.options();
  const bool lowercase = options["do_lower_case"].flag(true);
  json description = {
      {"version", "1.0"},
      {"normalizer",
       {{"type", "BertNormalizer"},
        {"clean_text", true},
        {"handle_chinese_chars", options["tokenize_chinese_chars"].flag(true)},
        {"strip_accents", options["strip_accents"].flag(lowercase)},
        {"lowercase", lowercase}}},
      {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
      {"model",
       {{"type", "WordPiece"},
        {"unk_token", entry_for("unk_token")[0]},
        {"continuing_subword_prefix", "##"},
        {"max_input_chars_per_word", 100U}}},
      {"post_processor",
       {{"type", "BertProcessing"}, {"cls", entry_for("cls_token")}, {"sep", entry_for("sep_token")}}},
      {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
  description["model"]["vocab"] = std::move(vocabulary);
  TokenList tokens(description);
  for (const TokenEntry& token : configured_tokens(folder, config, roles)) tokens.put_if_new(token);
  return {std::move(description), path.string()};
}

// A role's token and its id, as RobertaProcessing names one. Null if the file does not list it.
json listed_entry(const Component& file, const TokenRoles& roles, const char* role) {
  const Component tokens = file["added_tokens"];
  if (!roles.contains(role) || tokens.is_null()) return nullptr;
  for (const Component& token : tokens.items()) {
    if (token["content"].text() == roles.at(role))
      return json::array({roles.at(role), static_cast<uint32_t>(token["id"].id())});
  }
  return nullptr;
}

json roberta_steps(const Component& options) {
  return {{"normalizer", nullptr},
          {"pre_tokenizer",
           {{"type", "ByteLevel"},
            {"add_prefix_space", options["add_prefix_space"].flag(false)},
            {"trim_offsets", true}}}};
}

// Files that transformers 4 converted keep some white space that these steps drop.
json xlm_roberta_steps(const Component& file, const Component& options) {
  json normalizer;
  file["normalizer"].for_each_step("normalizers", [&](const Component& step) {
    if (normalizer.is_null() && step.type() == "Precompiled") normalizer = step.json();
  });
  const json metaspace = {{"type", "Metaspace"},
                          {"replacement", "\u2581"},
                          {"prepend_scheme", options["add_prefix_space"].flag(true) ? "always" : "never"}};
  const json steps = json::array({json{{"type", "WhitespaceSplit"}}, metaspace});
  return {{"normalizer", std::move(normalizer)},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
          {"decoder", metaspace}};
}

// transformers' classes for these two put steps of their own around the file's model. A file of another kind
// has only the wrong label, and stays as it is.
void rebuild_as_class(Component& file, const TokenizerConfig& config) {
  const std::string family = config.family();
  const Component model = file["model"];
  const Component pre_tokenizer = file["pre_tokenizer"];
  const bool is_roberta =
      family == "roberta" && !pre_tokenizer.is_null() && pre_tokenizer.type() == "ByteLevel";
  if (!is_roberta && !(family == "xlmroberta" && model["vocab"].is_list())) return;
  json steps = is_roberta ? roberta_steps(config.options()) : xlm_roberta_steps(file, config.options());
  TokenRoles roles = config.named_tokens();
  roles.merge(config.default_tokens(family));
  const json first = listed_entry(file, roles, is_roberta ? "cls_token" : "bos_token");
  const json last = listed_entry(file, roles, is_roberta ? "sep_token" : "eos_token");
  if (!first.is_null() && !last.is_null()) {
    steps["post_processor"] = {{"type", "RobertaProcessing"},
                               {"cls", first},
                               {"sep", last},
                               {"trim_offsets", true},
                               {"add_prefix_space", false}};
  }
  file.replace_members(steps);
}

}  // namespace

Component read_description(const fs::path& folder, const TokenizerConfig& config) {
  if (is_present(folder / "tokenizer.json")) {
    Component file(folder / "tokenizer.json");
    rebuild_as_class(file, config);
    return file;
  }
  for (const char* name : {"tokenizer.model", "sentencepiece.bpe.model"}) {
    if (is_present(folder / name)) refuse_unconverted(folder, name, "transformers sentencepiece protobuf");
  }
  if (is_present(folder / "vocab.json")) refuse_unconverted(folder, "vocab.json", "transformers");
  if (!is_present(folder / "vocab.txt")) {
    throw InputError(
        "{} has no tokenizer.json; save one there with AutoTokenizer's save_pretrained, or give rows of "
        "input_ids",
        folder.string());
  }
  // Other classes cut text in other ways, with a vocab.txt that looks the same.
  const std::string family = config.family();
  if (family.empty() || family == "bert" || family == "distilbert") return describe_bert(folder, config);
  refuse_unconverted(folder, fmt::format("the vocab.txt of a '{}' tokenizer", excerpt(family)),
                     "transformers");
}

}  // namespace troupe::tokenizer
