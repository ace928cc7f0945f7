#include "tests/cuda/check/speed_job.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/file.hpp"
#include "tests/cuda/check/memory_gauge.hpp"

namespace troupe::gpu_check {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::Flags;
using test::operator|;  // NOLINT(misc-unused-using-decls): clang-tidy misses uses of an operator.

constexpr std::array real_shapes{Shape{"Qwen2.5-0.5B", 896, 24, 14, 2, 4864, 151936},
                                 Shape{"Qwen2.5-1.5B", 1536, 28, 12, 2, 8960, 151936}};
constexpr std::array tiny_shapes{Shape{"tiny", 64, 1, 4, 2, 48, 61}};

constexpr std::array real_families{
    Shape{"Gemma 3 1B", 1152, 26, 4, 1, 6912, 262144, "gemma3_text", R"({"sliding_window": 512})"},
    Shape{"2 layers of Qwen3-30B-A3B", 2048, 2, 32, 4, 6144, 151936, "qwen3_moe",
          R"({"head_dim": 128, "norm_topk_prob": true})", 24576},
    Shape{"Qwen3.5-0.8B", 1024, 24, 8, 2, 3584, 248320, "qwen3_5_text", R"({"linear_num_value_heads": 16})",
          24576}};
constexpr std::array tiny_families{
    Shape{"tiny Gemma 3", 64, 1, 2, 1, 48, 61, "gemma3_text", R"({"head_dim": 16})"},
    Shape{"tiny Qwen3-MoE", 64, 1, 4, 2, 48, 61, "qwen3_moe",
          R"({"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16})"},
    Shape{"tiny Qwen3.5", 64, 1, 4, 2, 48, 61, "qwen3_5_text",
          R"({"linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_key_head_dim": 16,
              "linear_value_head_dim": 16})"}};

constexpr int64_t most_rows = 16;

// `run` returns the program's notes.
Measured measure(const Stage& stage, const fs::path& output, const std::function<std::string()>& run) {
  const MemoryGauge gauge(stage.gpus[0].id);
  const Clock::time_point start = Clock::now();
  Measured measured{.notes = run()};
  measured.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  measured.peak = gauge.peak();

  const std::vector<Json> log = test::logged(output, "loss");
  if (std::ssize(log) != SpeedJob::steps)
    throw RunError("{} steps were logged, not {}", log.size(), SpeedJob::steps);
  std::vector<double> speeds;
  for (size_t i = SpeedJob::warm_up_steps; i < log.size(); ++i) {
    const auto gained = [&](const char* key) {
      return log[i].at(key).get<double>() - log[i - 1].at(key).get<double>();
    };
    speeds.push_back(gained("num_tokens") / gained("elapsed_seconds"));
  }
  std::ranges::sort(speeds);
  measured.tokens_per_second = speeds[speeds.size() / 2];
  measured.first_step = log[0];
  const Json memory = test::logged(output, "rank_memory").at(0).at("rank_memory").at(0);
  for (const Json& bytes : memory) measured.tensors += bytes.get<int64_t>();
  return measured;
}

}  // namespace

std::span<const Shape> speed_shapes(const Stage& stage) {
  return stage.options.tiny ? std::span<const Shape>(tiny_shapes) : real_shapes;
}

std::span<const Shape> family_shapes(const Stage& stage) {
  return stage.options.tiny ? tiny_families : real_families;
}

SpeedJob::SpeedJob(const Stage& stage, const Shape& shape, std::vector<int64_t> lengths)
    : stage_(stage), shape_(shape), lengths_(lengths.empty() ? std::vector{length()} : std::move(lengths)) {}

// These are generous estimates of a token's activations, in bytes. PyTorch keeps several copies of all
// logits.
int64_t SpeedJob::own_rows() const {
  return rows_that_fit(shape_.layers *
                       (5 * shape_.intermediate + 2 * shape_.active_features + 16 * shape_.hidden));
}

int64_t SpeedJob::peer_rows() const {
  return rows_that_fit(shape_.layers *
                           (8 * (shape_.intermediate + shape_.active_features) + 40 * shape_.hidden) +
                       16 * shape_.vocabulary);
}

// Weights, gradients and AdamW take 18 bytes for each parameter on either side.
int64_t SpeedJob::rows_that_fit(int64_t bytes_per_token) const {
  const int64_t room =
      stage_.gpus[0].free_memory / 10 * 9 - (int64_t{1} << 30) - 18 * parameter_count(shape_);
  int64_t rows = stage_.options.tiny ? 1 : most_rows;
  while (rows > 0 && rows * length() * bytes_per_token > room) rows /= 2;
  return rows;
}

std::string SpeedJob::title(const std::string& what, int64_t rows) const {
  return fmt::format("{}, {}, {}, {} micro-batches of {} rows", shape_.name, what, stage_.half_precision(),
                     accumulated, rows);
}

// Jobs of one stage share their model. There are enough rows for packs too.
Flags SpeedJob::prepare(int64_t rows, int64_t rows_that_fit, const fs::path& output) {
  if (rows == 0 || rows > rows_that_fit) throw Skipped("the GPU has too little memory");
  stage_.runner.require_time();
  const fs::path model = stage_.work / shape_.name;
  const fs::path data = stage_.work / fmt::format("{} {}.jsonl", shape_.name, fmt::join(lengths_, " "));
  if (!fs::exists(model)) write_model(config_of(shape_), 0.02, model);
  if (!fs::exists(data))
    write_rows(config_of(shape_), steps * accumulated * most_rows * std::ssize(lengths_), lengths_, data);
  Flags flags{{"model_name_or_path", model},
              {"dataset_name", data},
              {"output_dir", output},
              {"max_length", std::to_string(length())},
              {"per_device_train_batch_size", std::to_string(rows)},
              {"gradient_accumulation_steps", std::to_string(accumulated)},
              {"max_steps", std::to_string(steps)},
              {stage_.half_precision(), "true"}};
  if (flags.contains("fp16")) flags["initial_scale_power"] = "10";
  return flags;
}

Measured SpeedJob::run_troupe(int64_t rows, const Flags& more) {
  const TemporaryFolder output(stage_.work);
  const Flags job =
      prepare(rows, own_rows(), output.path()) |
      Flags{{"use_cpu", "false"}, {"num_processes", "1"}, {"train_sampling_strategy", "sequential"}} | more;
  return measure(stage_, output.path(), [&] { return stage_.train(job, 120s); });
}

Measured SpeedJob::run_pytorch(int64_t rows, bool compiled) {
  const TemporaryFolder output(stage_.work);
  test::Words words =
      test::command(stage_.options.peer, prepare(rows, peer_rows(), output.path()) |
                                             Flags{{"device", stage_.options.tiny ? "cpu" : "cuda"}});
  words.insert(words.begin(), stage_.options.python);
  if (compiled) words.emplace_back("--compile");
  return measure(stage_, output.path(), [&] {
    stage_.runner.run(words, compiled ? 300s : 120s,
                      {{"LD_LIBRARY_PATH", stage_.options.python_library_path}});
    return std::string();
  });
}

std::string SpeedJob::figures(const Measured& measured) const {
  if (stage_.options.tiny) return "";
  const auto gibibytes = [](int64_t bytes) {
    return bytes > 0 ? fmt::format("{:.1f} GiB", static_cast<double>(bytes) / 0x1p30) : "unknown";
  };
  return fmt::format("{:.0f} tokens/s; peak memory {}, with {} of tensors", measured.tokens_per_second,
                     gibibytes(measured.peak), gibibytes(measured.tensors));
}

}  // namespace troupe::gpu_check
