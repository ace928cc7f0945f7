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

}  // namespace

Component read_description(const fs::path& folder, const TokenizerConfig& config) {
  if (is_present(folder / "tokenizer.json")) return Component(folder / "tokenizer.json");
  if (is_present(folder / "tokenizer.model"))
    refuse_unconverted(folder, "tokenizer.model", "transformers sentencepiece protobuf");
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
