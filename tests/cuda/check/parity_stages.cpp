// Whole jobs on GPUs, against the same job on one rank of the CPU.
#include <cmath>

#include "core/error.hpp"
#include "core/file.hpp"
#include "tests/cuda/check/inputs.hpp"
#include "tests/cuda/check/overlap.hpp"
#include "tests/cuda/check/stages.hpp"
#include "tests/harness/tensors.hpp"

namespace troupe::gpu_check {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::Flags;
using test::operator|;  // NOLINT(misc-unused-using-decls): clang-tidy misses uses of an operator.

// cuDNN takes the first one's heads. Neither vocabulary divides among the ranks.
constexpr Shape small{"small", 256, 2, 4, 2, 344, 1001};
constexpr Shape tiny{"tiny", 32, 1, 4, 2, 44, 61};

// Those of the jobs on the stand-in, for logged numbers and for the weights' change.
struct Tolerances {
  double logged = 2e-5;
  double change = 2e-4;
};
constexpr Tolerances in_bf16{16 * 0x1p-8, 16 * 0x1p-8};
constexpr Tolerances in_fp16{16 * 0x1p-11, 16 * 0x1p-11};

// The largest relative difference between two jobs' losses and gradient norms.
double logged_difference(const fs::path& actual, const fs::path& expected, double tolerance) {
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
      const double difference =
          first.is_null() || second.is_null() ? 1 : std::abs(first.get<double>() / second.get<double>() - 1);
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
  explicit Jobs(const Stage& stage) : stage_(stage) {
    using Lengths = std::vector<int64_t>;
    const Shape& shape = stage.options.tiny ? tiny : small;
    write_model(shape, 1 / std::sqrt(shape.hidden), model_);
    write_rows(shape, 20, stage.options.tiny ? Lengths{5, 2, 9} : Lengths{131, 2, 64, 200, 30, 77, 9}, rows_);
  }

  // `settings` apply to both sides, and `layout` to the GPUs. It must keep the global batch at 8 rows.
  std::string compare(const Flags& settings, const Flags& layout, const Tolerances& within = {}) {
    const fs::path expected = on_cpu(settings);
    const fs::path actual = new_folder();
    const std::string messages =
        stage_.train(job(actual) | settings | layout | Flags{{"use_cpu", "false"}}, 50s);
    const double difference = logged_difference(actual, expected, within.logged);
    const test::Tensors start = test::read_tensors(model_);
    const testing::AssertionResult weights =
        test::tensors_near(test::change_between(start, test::read_tensors(actual)),
                           test::change_between(start, test::read_tensors(expected)), within.change);
    if (!weights)
      throw RunError("the change of {}; the tolerance is {:.1e}", weights.message(), within.change);
    return fmt::format("the logs differ by {:.1e} at most, and the weights agree{}", difference,
                       lines_starting(messages, {"Note:"}));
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
            {"optim", "sgd"},
            {"learning_rate", "0.2"},
            {"max_steps", "3"},
            {"save_dtype", "float32"},
            {"link_test_timeout", "20"},
            {"ddp_timeout", "30"}};
  }

  fs::path new_folder() { return stage_.work / std::to_string(folders_++); }

  fs::path on_cpu(const Flags& settings) {
    if (references_.contains(settings)) return references_.at(settings);
    const fs::path folder = new_folder();
    stage_.train(job(folder) | settings | Flags{{"use_cpu", "true"}, {"cpu_threads", "2"}}, 30s);
    return references_[settings] = folder;
  }

  const Stage& stage_;
  const fs::path model_ = stage_.work / "model";
  const fs::path rows_ = stage_.work / "rows.jsonl";
  std::map<Flags, fs::path> references_;
  int folders_ = 0;
};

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
  stage.report.item("bf16", [&] {
    return jobs.compare({{"bf16", "true"}, {"max_steps", "1"}}, {}, in_bf16);
  });
  stage.report.item("fp16 with the loss scaler", [&] {
    return jobs.compare({{"fp16", "true"}, {"initial_scale_power", "10"}, {"max_steps", "2"}}, {}, in_fp16);
  });
}

void check_groups(const Stage& stage) {
  Jobs jobs(stage);
  if (stage.gpus.size() < 4) {
    stage.report.say(
        "Ranks that share a GPU pass for separate hosts, so NCCL uses sockets between them, and they take "
        "turns on the GPU.");
  }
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
  stage.report.item("host memory, 2 ranks, ZeRO-3", [&] { return jobs.compare({}, layout(1, 2, "host")); });
}

}  // namespace troupe::gpu_check
