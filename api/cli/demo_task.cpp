#include "api/cli/demo_task.hpp"

#include <array>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/random.hpp"
#include "io/data/batches/row_order.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

constexpr std::array<std::string_view, 12> months = {"January",   "February", "March",    "April",
                                                     "May",       "June",     "July",     "August",
                                                     "September", "October",  "November", "December"};
constexpr std::string_view end_token = "<|end|>";

std::string spelled(int year, unsigned month, unsigned day, int64_t style) {
  const std::string_view name = months[month - 1];
  switch (style) {
    case 0: return fmt::format("{} {} {}", day, name, year);
    case 1: return fmt::format("{} {}, {}", name, day, year);
    case 2: return fmt::format("{:.3} {} {}", name, day, year);
    default: return fmt::format("{:02}.{:02}.{}", day, month, year);
  }
}

// Printable ASCII stands for itself in a byte-level vocabulary, and U+0120 for a space.
Json character_vocabulary() {
  Json vocabulary = {{end_token, 0}, {"\u0120", 1}};
  for (char letter = '!'; letter <= '~'; ++letter) {
    const size_t id = vocabulary.size();
    vocabulary[std::string(1, letter)] = id;
  }
  return vocabulary;
}

void write_tokenizer(const std::filesystem::path& folder, const Json& vocabulary) {
  const Json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  const Json end = {{"id", 0},         {"content", end_token}, {"single_word", false}, {"lstrip", false},
                    {"rstrip", false}, {"normalized", false},  {"special", true}};
  write_json(folder / "tokenizer.json",
             {{"version", "1.0"},
              {"added_tokens", Json::array({end})},
              {"pre_tokenizer", byte_level},
              {"decoder", byte_level},
              {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}});
  write_json(folder / "tokenizer_config.json",
             {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"eos_token", end_token}});
}

}  // namespace

std::vector<DateRow> date_rows(int64_t count) {
  using namespace std::chrono;
  constexpr sys_days first = 1800y / January / 1;
  constexpr sys_days last = 2200y / January / 1;
  const std::vector<int64_t> order = seeded_permutation((last - first).count(), 1);
  TROUPE_ASSERT(count <= std::ssize(order));
  std::vector<DateRow> rows;
  for (const int64_t offset : slice(order, {0, count})) {
    const year_month_day date = first + days(offset);
    const int year = static_cast<int>(date.year());
    const auto month = static_cast<unsigned>(date.month());
    const auto day = static_cast<unsigned>(date.day());
    rows.push_back({spelled(year, month, day, RandomKey(offset).below(4)) + " = ",
                    fmt::format("{}-{:02}-{:02}", year, month, day)});
  }
  return rows;
}

void write_rows(const std::filesystem::path& file, const std::vector<DateRow>& rows) {
  std::string text;
  for (const DateRow& row : rows)
    text += Json{{"prompt", row.prompt}, {"completion", row.completion}}.dump() + "\n";
  write_file(file, text);
}

void write_untrained_model(const std::filesystem::path& folder) {
  const Json vocabulary = character_vocabulary();
  const Json config = {{"architectures", {"LlamaForCausalLM"}},
                       {"model_type", "llama"},
                       {"vocab_size", vocabulary.size()},
                       {"hidden_size", 64},
                       {"intermediate_size", 192},
                       {"num_hidden_layers", 2},
                       {"num_attention_heads", 4},
                       {"max_position_embeddings", 64},
                       {"rope_theta", 100},
                       {"initializer_range", 0.08},
                       {"bos_token_id", nullptr},
                       {"eos_token_id", 0}};
  std::filesystem::create_directories(folder);
  create_random_model({config, "the demo's config"}, 1, folder);
  write_tokenizer(folder, vocabulary);
}

}  // namespace troupe
