// Whole jobs on GPUs, against the same job on one rank of the CPU.
#include <cmath>

#include "core/error.hpp"
#include "core/file.hpp"
#include "tests/cuda/check/inputs.hpp"
#include "tests/cuda/check/overlap.hpp"
#include "tests/cuda/check/stages.hpp"
#include "tests/harness/letter_jobs.hpp"
#include "tests/harness/tensors.hpp"

namespace troupe::gpu_check {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::Flags;
using test::operator|;  // NOLINT(misc-unused-using-decls): clang-tidy misses uses of an operator.

// cuDNN takes their heads. Neither vocabulary divides among the ranks.
constexpr Shape small{"small", 256, 2, 4, 2, 344, 1001};
constexpr Shape tiny{"tiny", 64, 1, 4, 2, 48, 61};

// Those of the jobs on the stand-in, for logged numbers and for the weights' change.
struct Tolerances {
  double logged = 2e-5;
  double change = 2e-4;
  double least_loss = 0;  // A smaller one, whose terms cancel, is judged as if it were this large.
};
constexpr Tolerances in_bf16{4 * 0x1p-8, 16 * 0x1p-8};
constexpr Tolerances in_fp16{16 * 0x1p-11, 16 * 0x1p-11};

// The largest relative difference between two jobs' losses and gradient norms.
double logged_difference(const fs::path& actual, const fs::path& expected, const Tolerances& within) {
  const double tolerance = within.logged;
  double largest = 0;
  for (const char* key : {"loss", "grad_norm", "eval_loss"}) {
    const std::vector<Json> got = test::logged(actual, key);
    const std::vector<Json> wanted = test::logged(expected, key);
    if (got.size() != wanted.size())
      throw RunError("{} entries have {}, not {}", got.size(), key, wanted.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const Json& first = got[i].at(key);
      const Json& second = wanted[i].at(key);
      if (first == second) continue;
      // A skipped step has no norm.
      const double difference = first.is_null() || second.is_null()
                                    ? 1
                                    : std::abs(first.get<double>() - second.get<double>()) /
                                          std::max(std::abs(second.get<double>()),
                                                   key == std::string_view("loss") ? within.least_loss : 0);
      if (difference > tolerance) {
        throw RunError("{} of step {} is {}, but {} on the CPU; the tolerance is {:.1e}", key,
                       got[i].at("step").dump(), first.dump(), second.dump(), tolerance);
      }
      largest = std::max(largest, difference);
    }
  }
  return largest;
}

class Jobs {
 public:
  explicit Jobs(const Stage& stage, const std::string& family = "qwen2", const std::string& more = "{}")
      : stage_(stage), folder_(stage.work / family) {
    using Lengths = std::vector<int64_t>;
    Shape shape = stage.options.tiny ? tiny : small;
    shape.family = family.c_str();
    shape.more = more.c_str();
    const Json config = config_of(shape);
    write_model(config, 1 / std::sqrt(shape.hidden), model_);
    write_rows(config, 20, stage.options.tiny ? Lengths{5, 2, 9} : Lengths{131, 2, 64, 200, 30, 77, 9},
               rows_);
  }

  // `settings` apply to both sides, and `layout` to the GPUs. It must keep the global batch at 8 rows. With a
  // checkpoint after its first step, the GPUs' job also resumes from that.
  std::string compare(const Flags& settings, const Flags& layout, const Tolerances& within = {}) {
    const fs::path expected = on_cpu(settings);
    fs::path actual = new_folder();
    const Flags on_gpus = settings | layout | Flags{{"use_cpu", "false"}};
    const std::string notes = stage_.train(job(actual) | on_gpus, 60s);
    if (layout.contains("save_steps")) {
      const Flags resumed{{"resume_from_checkpoint", std::exchange(actual, new_folder()) / "checkpoint-1"}};
      stage_.train(job(actual) | on_gpus | resumed, 60s);
    }
    const double difference = logged_difference(actual, expected, within);
    // A new adapter starts from the same weights on both sides, and half of them are zeros.
    const test::Tensors start = test::read_tensors(model_);
    const auto change_in = [&](const fs::path& output) {
      return settings.contains("use_peft") ? test::read_tensors(output)
                                           : test::change_between(start, test::read_tensors(output));
    };
    const testing::AssertionResult weights =
        test::tensors_near(change_in(actual), change_in(expected), within.change);
    if (!weights)
      throw RunError("the change of {}; the tolerance is {:.1e}", weights.message(), within.change);
    return fmt::format("the logs differ by {:.1e} at most, and the weights agree{}", difference, notes);
  }

  // The settings of an objective, on rows of letters. GRPO's rewards come from a random model.
  Flags objective(const std::string& name) const {
    test::write_letter_tokenizer(model_);
    const fs::path rows = folder_ / (name + ".jsonl");
    write_file(rows, test::letter_rows(name, 16));
    Flags flags{{"objective", name}, {"dataset_name", rows}, {"max_steps", "2"}};
    if (name != "grpo") return flags;
    Json judge = config_of(tiny);
    judge.update({{"architectures", Json::array({"Qwen2ForSequenceClassification"})}, {"num_labels", 1}});
    write_model(judge, 0.2, folder_ / "judge");
    test::write_letter_tokenizer(folder_ / "judge");
    return flags | Flags{{"reward_model_name_or_path", folder_ / "judge"},
                         {"num_generations", "4"},
                         {"beta", "0.1"},
                         {"top_p", "0.9"},
                         {"max_completion_length", stage_.options.tiny ? "3" : "40"}};
  }

 private:
  // SGD shows a wrongly scaled gradient, which Adam would hide.
  Flags job(const fs::path& output) const {
    return {{"model_name_or_path", model_},
            {"dataset_name", rows_},
            {"output_dir", output},
            {"num_processes", "1"},
            {"per_device_train_batch_size", "4"},
            {"gradient_accumulation_steps", "2"},
            {"bf16", "false"},
            {"optim", "sgd"},
            {"learning_rate", "0.2"},
            {"max_steps", "3"},
            {"save_dtype", "float32"},
            {"link_test_timeout", "20"},
            {"ddp_timeout", "30"}};
  }

  fs::path new_folder() { return folder_ / std::to_string(folders_++); }

  fs::path on_cpu(const Flags& settings) {
    if (references_.contains(settings)) return references_.at(settings);
    const fs::path folder = new_folder();
    stage_.train(job(folder) | settings | Flags{{"use_cpu", "true"}, {"cpu_threads", "2"}}, 30s);
    return references_[settings] = folder;
  }

  const Stage& stage_;
  const fs::path folder_;
  const fs::path model_ = folder_ / "model";
  const fs::path rows_ = folder_ / "rows.jsonl";
  std::map<Flags, fs::path> references_;
  int folders_ = 0;
};

// One step in the GPU's half precision, and how near it must be.
std::pair<Flags, Tolerances> half_precision_step(const Stage& stage) {
  return {{{stage.half_precision(), "true"}, {"initial_scale_power", "10"}, {"max_steps", "1"}},
          stage.capability() >= 80 ? in_bf16 : in_fp16};
}

Flags layout(int tensor, int data, const char* transport) {
  return {{"num_processes", std::to_string(tensor * data)},
          {"tensor_parallel_size", std::to_string(tensor)},
          {"zero_stage", "3"},
          {"per_device_train_batch_size", std::to_string(4 / data)},
          {"gpu_transport", transport}};
}

}  // namespace

void check_parity(const Stage& stage) {
  Jobs jobs(stage);
  // A large epsilon keeps AdamW from magnifying the rounding of gradients near zero.
  const Flags adamw{{"optim", "adamw_torch"},
                    {"adam_epsilon", "1e-2"},
                    {"learning_rate", "0.02"},
                    {"weight_decay", "0.1"},
                    {"eval_split", "0.2"}};
  stage.report.item("fp32, SGD", [&] { return jobs.compare({}, {}); });
  stage.report.item("fp32, AdamW and evaluation", [&] { return jobs.compare(adamw, {}); });
  stage.report.item("fp32 with recomputation and offload", [&] {
    return jobs.compare(
        adamw, {{"gradient_checkpointing", "true"}, {"zero_stage", "3"}, {"offload_param_device", "cpu"}});
  });
  stage.report.item("fp32, resumed", [&] { return jobs.compare(adamw, {{"save_steps", "1"}}); });
  stage.report.item("fp16 with the loss scaler", [&] {
    return jobs.compare({{"fp16", "true"}, {"initial_scale_power", "10"}, {"max_steps", "2"}}, {}, in_fp16);
  });

  const auto [half, within] = half_precision_step(stage);
  const auto in_half = [&, half = half, within = within](Jobs& model, const std::string& name,
                                                         const Flags& settings, const Flags& kernels) {
    stage.report.item(fmt::format("{}, {}", stage.half_precision(), name),
                      [&] { return model.compare(half | settings, kernels, within); });
  };
  const Flags own{{"gpu_attention", "own"}};
  const Flags packing{{"packing", "true"}, {"max_length", stage.options.tiny ? "16" : "256"}};
  const Flags lora{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}, {"max_steps", "2"}};
  for (const std::string family : {"llama", "mistral", "qwen2", "qwen3", "gpt2", "bert", "distilbert"}) {
    std::optional<Jobs> made;
    Jobs& others = family == "qwen2" ? jobs : made.emplace(stage, family);
    in_half(others, family + ", own attention", {}, own);
    if (stage.capability() >= 80 && (family == "mistral" || family.starts_with("qwen")))
      in_half(others, family + ", cuDNN", packing, {{"gpu_attention", "cudnn"}});
  }
  in_half(jobs, "packing", packing, own);
  in_half(jobs, "LoRA with dropout", lora, own);
  in_half(jobs, "LoRA without dropout", lora | Flags{{"lora_dropout", "0"}}, own);
  const Flags qlora = lora | Flags{{"load_in_4bit", "true"}, {"use_bnb_nested_quant", "true"}};
  stage.report.item("fp32, QLoRA", [&] { return jobs.compare(qlora, {}); });
  in_half(jobs, "QLoRA", qlora, own);
}

// In half precision rounding could change a token's choice of experts, so each takes them all.
void check_family_parity(const Stage& stage) {
  const Json experts{{"num_experts", 8},
                     {"num_experts_per_tok", 8},
                     {"moe_intermediate_size", 32},
                     {"output_router_logits", true}};
  const int64_t head = stage.options.tiny ? 16 : 128;
  const std::vector<std::pair<std::string, Json>> families{
      {"gemma2", {{"head_dim", 2 * head}, {"sliding_window", 48}}},
      {"gemma4_text",
       {{"head_dim", head}, {"global_head_dim", 4 * head}, {"hidden_size_per_layer_input", 0}}},
      {"phi3", {{"partial_rotary_factor", 0.75}, {"pad_token_id", 0}}},
      {"qwen3_5_text",
       {{"rms_norm_eps", 0.01},
        {"linear_num_key_heads", 1},
        {"linear_num_value_heads", 2},
        {"linear_key_head_dim", head},
        {"linear_value_head_dim", head}}},
      {"qwen3_moe", experts},
      {"gpt_oss", {{"num_experts", 8}, {"num_experts_per_tok", 8}, {"sliding_window", 48}}},
      {"modernbert", {{"pad_token_id", 0}, {"local_attention", 48}}}};
  for (const auto& [family, more] : families) {
    Jobs jobs(stage, family, more.dump());
    stage.report.item(family + ", fp32", [&] { return jobs.compare({{"max_steps", "1"}}, {}); });
    // Its scores are not scaled, and so magnify half precision's rounding past any useful tolerance.
    if (family == "gemma4_text") continue;
    stage.report.item(fmt::format("{}, {}", family, stage.half_precision()), [&] {
      const auto [half, within] = half_precision_step(stage);
      return jobs.compare(half, {{"gpu_attention", "own"}}, within);
    });
  }
}

// In half precision, rounding would change a sampled token.
void check_objectives(const Stage& stage) {
  constexpr const char* linear_attention =
      R"({"vocab_size": 32, "rms_norm_eps": 0.01, "linear_num_key_heads": 2, "linear_num_value_heads": 2,
                                      "linear_key_head_dim": 16, "linear_value_head_dim": 16})";
  constexpr Tolerances of_policy{.logged = 2e-4, .least_loss = 0.1};
  Jobs jobs(stage, "qwen2", R"({"vocab_size": 32})");
  for (const char* name : {"dpo", "kto"})
    stage.report.item(fmt::format("{}, fp32", name), [&] { return jobs.compare(jobs.objective(name), {}); });
  stage.report.item(fmt::format("dpo, {}", stage.half_precision()), [&] {
    const auto [half, within] = half_precision_step(stage);
    return jobs.compare(jobs.objective("dpo") | half, {{"gpu_attention", "own"}}, within);
  });
  stage.report.item("grpo, fp32", [&] { return jobs.compare(jobs.objective("grpo"), {}, of_policy); });
  stage.report.item("grpo on 2 tensor ranks",
                    [&] { return jobs.compare(jobs.objective("grpo"), layout(2, 1, "nccl"), of_policy); });
  stage.report.item("grpo with linear attention", [&] {
    Jobs hybrid(stage, "qwen3_5_text", linear_attention);
    return hybrid.compare(hybrid.objective("grpo"), {}, of_policy);
  });
}

void check_groups(const Stage& stage) {
  Jobs jobs(stage);
  if (stage.gpus.size() < 4) {
    stage.report.say(
        "Ranks that share a GPU pass for separate hosts, so NCCL uses sockets between them, and they take "
        "turns on the GPU.");
  }
  stage.report.item("peer-to-peer, shared memory, NVLS and true overlap", [&] {
    if (stage.gpus.size() < 2) throw Skipped("one GPU cannot test them, whatever the items below find");
    return fmt::format(
        "the items below use what NCCL chooses among {} GPUs; NCCL_DEBUG=INFO puts that in the log",
        stage.gpus.size());
  });
  const auto traced = [&](const std::string& name, int tensor, int data) {
    stage.report.item(name, [&] {
      const fs::path trace = stage.report.folder() / "trace.json";
      const std::string found = jobs.compare({}, layout(tensor, data, "nccl") | Flags{{"trace", trace}});
      std::vector<std::string> groups{"world group"};
      if (tensor > 1) groups.emplace_back("tensor group");
      if (data > 1) groups.emplace_back("data group");
      return found + describe_overlap(trace, groups);
    });
  };
  traced("NCCL, 2 ranks in a data and a world group, ZeRO-3", 1, 2);
  traced("NCCL, 2 ranks in a tensor and a world group", 2, 1);
  // The world's one collective in a step waits for all others, so two in flight at once need four ranks.
  traced("NCCL, 2 tensor x 2 data ranks, ZeRO-3", 2, 2);
  stage.report.item("NCCL, 3 sequence ranks with unequal heads", [&] {
    return jobs.compare(
        {}, layout(1, 1, "nccl") | Flags{{"num_processes", "3"}, {"sequence_parallel_size", "3"}});
  });
  stage.report.item(fmt::format("NCCL, 2 tensor x 2 data ranks in {}", stage.half_precision()), [&] {
    const auto [half, within] = half_precision_step(stage);
    return jobs.compare(half, layout(2, 2, "nccl") | Flags{{"gpu_attention", "own"}}, within);
  });
  stage.report.item("NCCL, 2 expert ranks, ZeRO-3", [&] {
    Jobs mixture(stage, "mixtral", R"({"num_experts": 4, "output_router_logits": true})");
    const fs::path trace = stage.work / "experts.json";
    const std::string found = mixture.compare(
        {{"max_steps", "1"}}, layout(1, 2, "nccl") | Flags{{"expert_parallel_size", "2"}, {"trace", trace}});
    return found + describe_overlap(trace, {"data group", "expert group"});
  });
  stage.report.item("host memory, 2 ranks, ZeRO-3", [&] { return jobs.compare({}, layout(1, 2, "host")); });
}

}  // namespace troupe::gpu_check
