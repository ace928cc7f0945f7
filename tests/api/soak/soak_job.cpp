#include "tests/api/soak/soak_job.hpp"

#include "io/weights/tensor_files.hpp"
#include "tests/harness/letter_jobs.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/program.hpp"

namespace troupe::test {
namespace {

constexpr int64_t row_count = 23;

std::string objective_of(JobKind kind) {
  if (kind == JobKind::dpo) return "dpo";
  return kind == JobKind::grpo ? "grpo" : "sft";
}

std::string one_of(RandomKey key, const Words& choices) { return choices[key.below(std::ssize(choices))]; }

Flags common_recipe(const Site& site) {
  Flags job{{"objective", objective_of(site.kind())},
            {"model_name_or_path", site.inputs() / "model"},
            {"dataset_name", site.inputs() / "rows.jsonl"},
            {"use_cpu", "true"},
            {"cpu_threads", "1"},
            {"learning_rate", "1e-3"},
            {"max_steps", std::to_string(soak_steps)},
            {"logging_steps", "5"},
            {"eval_split", "4"},
            {"eval_steps", "18"},
            {"save_strategy", "no"},
            {"save_dtype", "float32"}};
  if (site.kind() == JobKind::experts) return job | Flags{{"router_aux_loss_coef", "0.01"}};
  if (site.kind() == JobKind::qlora)
    return job | Flags{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}, {"load_in_4bit", "true"}};
  if (site.kind() != JobKind::grpo) return job;
  // A generation lasts several steps, so that saves and snapshots fall inside some.
  return job | Flags{{"reward_funcs", "letters.vowels"}, {"reward_funcs_dir", site / "rewards"},
                     {"num_generations", "2"},           {"generation_batch_size", "12"},
                     {"max_completion_length", "4"},     {"beta", "0.1"},
                     {"log_completions", "true"}};
}

Flags layout(JobKind kind, int64_t data, int64_t tensor, int64_t sequence, RandomKey key) {
  const bool spreads_experts = kind == JobKind::experts && data * sequence % 2 == 0 && key[0].below(3) > 0;
  return {{"num_processes", std::to_string(data * sequence * tensor)},
          {"tensor_parallel_size", std::to_string(tensor)},
          {"sequence_parallel_size", std::to_string(sequence)},
          {"expert_parallel_size", spreads_experts ? "2" : "1"},
          {"zero_stage", one_of(key[1], {"0", "1", "2", "3", "3"})},
          {"offload_optimizer_device", one_of(key[2], {"cpu", "none", "none"})}};
}

// Where saves follow each other closely, many faults meet one. Where they do not, restarts need snapshots.
Flags recovery(RandomKey key) {
  return {{"save_strategy", "steps"},
          {"save_steps", one_of(key[0], {"3", "3", "25", "70"})},
          {"snapshot_seconds", one_of(key[1], {"0", "1", "0.001", "0.001", "0.001", "0.001"})},
          {"resume_from_checkpoint", one_of(key[2], {"latest", "None"})},
          {"save_total_limit", "1"},
          {"heartbeat_timeout", "2"},
          {"max_restarts", "1000"},
          {"log_level", "debug"}};
}

}  // namespace

Site::Site(JobKind kind) : kind_(kind) {
  scratch_.write("rewards/letters.py",
                 "def vowels(completions, **more):\n"
                 "    return [sum(c in 'aeiou' for c in text) + len(text) / 8 for text in completions]\n");
  restore_inputs();
}

void Site::restore_inputs() {
  remove_inputs();
  std::filesystem::create_directory(inputs());
  write_letter_tokenizer(
      copy_model(kind_ == JobKind::experts ? "qwen3_moe" : "qwen3", inputs() / "model", Json::object()));
  write_file(inputs() / "rows.jsonl", letter_rows(objective_of(kind_), row_count));
  has_sound_inputs_ = true;
}

void Site::remove_inputs() {
  std::filesystem::remove_all(inputs());
  has_sound_inputs_ = false;
}

void Site::change_inputs(bool weights) {
  has_sound_inputs_ = false;
  if (!weights) return write_file(inputs() / "rows.jsonl", letter_rows(objective_of(kind_), row_count, 1));
  float value = 1;
  TensorFiles(inputs() / "model", TensorFiles::Access::write)
      .write("model.embed_tokens.weight", {{5, 6}, {1, 2}}, View::vector(&value, DType::f32, 1));
}

int64_t Site::newest_checkpoint() const {
  int64_t newest = 0;
  for (const std::string& name : exists(output()) ? names_in(output()) : std::set<std::string>()) {
    if (name.starts_with("checkpoint-")) newest = std::max<int64_t>(newest, std::stoll(name.substr(11)));
  }
  return newest;
}

bool Site::has_model() const {
  return exists(output() / "config.json") || exists(output() / "adapter_config.json");
}

// Training must not amplify rounding, as it does at a higher rate, or if Adam's usual epsilon makes a whole
// step of a gradient that is nothing else. At a constant rate, a late step counts as much as an early one.
Flags elastic_recipe(const Site& site, int64_t seed) {
  return common_recipe(site) | Flags{{"seed", std::to_string(seed)},
                                     {"global_batch_size", "6"},
                                     {"learning_rate", "2e-4"},
                                     {"adam_epsilon", "1e-3"},
                                     {"lr_scheduler_type", "constant"}};
}

Flags fixed_job(const Site& site, RandomKey key) {
  const int64_t tensor = 1 + key[0].below(2);
  const int64_t sequence = 1 + key[1].below(2);
  const int64_t data = tensor * sequence == 4 ? 1 : 2;
  const Flags recipe{{"fp16", one_of(key[2], {"true", "false", "false"})},
                     {"use_peft", one_of(key[3], {"true", "false", "false"})},
                     {"loss_scale_window", "7"},
                     {"per_device_train_batch_size", site.kind() == JobKind::grpo ? "2" : "1"}};
  return recipe | common_recipe(site) | layout(site.kind(), data, tensor, sequence, key[4]) |
         recovery(key[5]);
}

Flags elastic_job(const Site& site, int64_t seed, RandomKey key) {
  // Data, tensor and sequence ranks.
  constexpr std::array<std::array<int64_t, 3>, 5> meshes{
      {{2, 1, 1}, {3, 1, 1}, {4, 1, 1}, {2, 2, 1}, {2, 1, 2}}};
  const auto [data, tensor, sequence] = meshes.at(key[0].below(meshes.size()));
  return elastic_recipe(site, seed) | layout(site.kind(), data, tensor, sequence, key[1]) | recovery(key[2]) |
         Flags{{"min_processes", "1"}, {"per_device_train_batch_size", one_of(key[3], {"2", "3"})}};
}

}  // namespace troupe::test
