#include "tests/harness/letter_jobs.hpp"

#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "io/json_file.hpp"

namespace troupe::test {
namespace {

constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz ";

std::string random_letters(RandomKey key, int64_t count) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += letters[key[i].below(26)];
  return text;
}

}  // namespace

void write_letter_tokenizer(const std::filesystem::path& model) {
  Json vocabulary{{"<e>", 0}};
  for (size_t i = 0; i < letters.size(); ++i) vocabulary[std::string(1, letters[i])] = i + 1;
  write_json(model / "tokenizer.json",
             {{"added_tokens", Json::array({{{"id", 0}, {"content", "<e>"}, {"special", true}}})},
              {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}},
              {"decoder", {{"type", "Fuse"}}}});
  write_json(model / "tokenizer_config.json",
             {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"eos_token", "<e>"}});
}

std::string letter_rows(const std::string& objective, int64_t count, int64_t first) {
  std::string rows;
  for (int64_t index = first; index < first + count; ++index) {
    const RandomKey key(index);
    Json row{{"prompt", random_letters(key[0], 1 + (index * 8 + 17) % 21)}};
    const std::string chosen = random_letters(key[1], 2 + index * 3 % 7);
    if (objective == "dpo" || objective == "reward") {
      row.update({{"chosen", chosen}, {"rejected", random_letters(key[2], 3 + index * 5 % 6)}});
    } else if (objective != "grpo") {
      row["completion"] = chosen;
    }
    if (objective == "kto") row["label"] = index % 3 > 0;
    rows += row.dump() + "\n";
  }
  return rows;
}

Flags letter_job(const Scratch& scratch, const std::string& model, const std::string& objective) {
  const std::filesystem::path folder = scratch / model;
  if (std::filesystem::create_directory(folder)) {
    std::filesystem::copy(fixture("models") / model, folder);
    write_letter_tokenizer(folder);
  }
  Flags job{{"objective", objective},
            {"model_name_or_path", folder},
            {"dataset_name", scratch.write(objective + ".jsonl", letter_rows(objective, 7))},
            {"use_cpu", "true"},
            {"cpu_threads", "1"},
            {"save_strategy", "no"},
            {"logging_steps", "1"},
            {"optim", "sgd"},
            {"learning_rate", "0.1"},
            {"lr_scheduler_type", "constant"},
            {"max_steps", "2"},
            {"per_device_train_batch_size", "7"}};
  if (objective == "grpo") job.insert({{"num_generations", "7"}, {"max_completion_length", "20"}});
  return job;
}

}  // namespace troupe::test
