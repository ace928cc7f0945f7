// Speed and memory on one GPU, beside PyTorch's on the same weights and rows.
#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/file.hpp"
#include "tests/cuda/check/inputs.hpp"
#include "tests/cuda/check/memory_gauge.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::Flags;
using test::operator|;  // NOLINT(misc-unused-using-decls): clang-tidy misses uses of an operator.

constexpr std::array real_shapes{Shape{"Qwen2.5-0.5B", 896, 24, 14, 2, 4864, 151936},
                                 Shape{"Qwen2.5-1.5B", 1536, 28, 12, 2, 8960, 151936}};
constexpr std::array tiny_shapes{Shape{"tiny", 32, 1, 4, 2, 44, 61}};

constexpr int64_t steps = 7;
constexpr int64_t warm_up_steps = 2;
constexpr int64_t most_rows = 16;
constexpr int64_t accumulated = 4;

// Generous estimates of a token's activations, in bytes. PyTorch keeps several copies of all logits.
int64_t troupe_bytes_per_token(const Shape& shape) {
  return shape.layers * (5 * shape.intermediate + 16 * shape.hidden);
}
int64_t pytorch_bytes_per_token(const Shape& shape) {
  return shape.layers * (8 * shape.intermediate + 40 * shape.hidden) + 16 * shape.vocabulary;
}

struct Measured {
  double tokens_per_second = 0;  // Of the median step after warm-up.
  int64_t peak = 0;              // By the driver's count.
  int64_t tensors = 0;           // By the program's own.
  Json first_step;
};

Measured read_measurements(const fs::path& output, int64_t peak) {
  const std::vector<Json> log = test::logged(output, "loss");
  if (std::ssize(log) != steps) throw RunError("{} steps were logged, not {}", log.size(), steps);
  std::vector<double> speeds;
  for (size_t i = warm_up_steps; i < log.size(); ++i) {
    const auto gained = [&](const char* key) {
      return log[i].at(key).get<double>() - log[i - 1].at(key).get<double>();
    };
    speeds.push_back(gained("num_tokens") / gained("elapsed_seconds"));
  }
  std::sort(speeds.begin(), speeds.end());
  const Json memory = test::logged(output, "rank_memory").at(0).at("rank_memory").at(0);
  int64_t tensors = 0;
  for (const Json& bytes : memory) tensors += bytes.get<int64_t>();
  return {speeds[speeds.size() / 2], peak, tensors, log[0]};
}

class Contest {
 public:
  Contest(const Stage& stage, const Shape& shape)
      : stage_(stage), shape_(shape), folder_(stage.work / shape.name) {}

  // Both sides get the largest micro-batch that PyTorch can hold.
  void run_side_by_side(bool has_pytorch) {
    const int64_t rows = std::max<int64_t>(1, peer_rows_);
    std::optional<Measured> ours;
    stage_.report.item(title("troupe", rows), [&] { return run_troupe(rows, ours); });
    if (has_pytorch) stage_.report.item(title("PyTorch", rows), [&] { return run_pytorch(rows, ours); });
  }

  void run_largest_batch() {
    if (own_rows_ <= std::max<int64_t>(1, peer_rows_)) return;
    std::optional<Measured> ours;
    stage_.report.item(title("troupe", own_rows_), [&] { return run_troupe(own_rows_, ours); });
  }

 private:
  // A power of two, or 0. Weights, gradients and AdamW take 18 bytes for each parameter on either side.
  int64_t rows_that_fit(int64_t bytes_per_token) const {
    const int64_t room = stage_.gpus[0].memory / 10 * 9 - (int64_t{1} << 30) - 18 * parameter_count(shape_);
    int64_t rows = tiny_ ? 1 : most_rows;
    while (rows > 0 && rows * length_ * bytes_per_token > room) rows /= 2;
    return rows;
  }

  std::string title(const char* side, int64_t rows) const {
    return fmt::format("{}, {}, {}, {} micro-batches of {} x {}", shape_.name, side, precision_, accumulated,
                       rows, length_);
  }

  Flags prepare_job(int64_t rows, int64_t rows_that_fit, const fs::path& output) {
    if (rows > rows_that_fit) throw Skipped("the GPU has too little memory");
    stage_.runner.require_time();
    if (!has_inputs_) {
      write_model(shape_, 0.02, folder_ / "model");
      write_rows(shape_, steps * accumulated * most_rows, {length_}, folder_ / "rows.jsonl");
      has_inputs_ = true;
    }
    return {{"model_name_or_path", folder_ / "model"},
            {"dataset_name", folder_ / "rows.jsonl"},
            {"output_dir", output},
            {"max_length", std::to_string(length_)},
            {"per_device_train_batch_size", std::to_string(rows)},
            {"gradient_accumulation_steps", std::to_string(accumulated)},
            {"max_steps", std::to_string(steps)},
            {"initial_scale_power", "10"},
            {precision_, "true"}};
  }

  std::string run_troupe(int64_t rows, std::optional<Measured>& result) {
    const TemporaryFolder output(stage_.work);
    const Flags job =
        prepare_job(rows, own_rows_, output.path()) |
        Flags{{"use_cpu", "false"}, {"num_processes", "1"}, {"train_sampling_strategy", "sequential"}};
    const MemoryGauge gauge;
    const std::string messages = stage_.train(job, 90s);
    result = read_measurements(output.path(), gauge.peak());
    return figures(*result) + lines_starting(messages, {"Note:"});
  }

  std::string run_pytorch(int64_t rows, const std::optional<Measured>& ours) {
    const TemporaryFolder output(stage_.work);
    test::Words words = test::command(stage_.options.peer, prepare_job(rows, peer_rows_, output.path()) |
                                                               Flags{{"device", tiny_ ? "cpu" : "cuda"}});
    words.insert(words.begin(), stage_.options.python);
    const MemoryGauge gauge;
    stage_.runner.run(std::move(words), 90s, {{"LD_LIBRARY_PATH", stage_.options.python_library_path}});
    const Measured peer = read_measurements(output.path(), gauge.peak());
    return ours ? compare(*ours, peer) : figures(peer);
  }

  // The first step is also a test at full size. A loss is a mean, so it is held to one unit of bf16's
  // rounding.
  std::string compare(const Measured& ours, const Measured& peer) const {
    std::string text = figures(peer);
    if (!tiny_)
      text +=
          fmt::format("\ntroupe is {:.2f} times as fast", ours.tokens_per_second / peer.tokens_per_second);
    bool agree = true;
    for (const auto& [key, tolerance] : {std::pair{"loss", 0x1p-8}, std::pair{"grad_norm", 16 * 0x1p-8}}) {
      const auto value = [key = key](const Measured& side) {
        return side.first_step.at(key).is_null() ? std::nan("") : side.first_step.at(key).get<double>();
      };
      text += fmt::format("\n{} of step 1: {:.5g}, and {:.5g} in troupe", key, value(peer), value(ours));
      agree = agree && std::abs(value(ours) / value(peer) - 1) <= tolerance;
    }
    if (!agree) throw RunError("{}\nthe two should agree", text);
    return text;
  }

  std::string figures(const Measured& measured) const {
    if (tiny_) return "";
    const auto gibibytes = [](int64_t bytes) {
      return bytes > 0 ? fmt::format("{:.1f} GiB", static_cast<double>(bytes) / 0x1p30) : "unknown";
    };
    return fmt::format("{:.0f} tokens/s; peak memory {}, with {} of tensors", measured.tokens_per_second,
                       gibibytes(measured.peak), gibibytes(measured.tensors));
  }

  const Stage& stage_;
  const Shape shape_;
  const fs::path folder_;
  const bool tiny_ = stage_.options.tiny;
  const int64_t length_ = tiny_ ? 8 : 1024;
  const std::string precision_ = stage_.gpus[0].capability >= 80 ? "bf16" : "fp16";
  const int64_t own_rows_ = rows_that_fit(troupe_bytes_per_token(shape_));
  const int64_t peer_rows_ = rows_that_fit(pytorch_bytes_per_token(shape_));
  bool has_inputs_ = false;
};

// Importing them would take many seconds.
bool find_pytorch(const Stage& stage) {
  const std::string program =
      "from importlib.metadata import version as v; "
      "print('torch', v('torch'), 'and transformers', v('transformers'))";
  bool found = false;
  stage.report.item("looking for PyTorch", [&] {
    if (stage.options.python.empty()) throw Skipped("there is no python3; PYTHON can name an interpreter");
    stage.runner.require_time();
    try {
      std::string versions = stage.runner.run({stage.options.python, "-c", program}, 15s,
                                              {{"LD_LIBRARY_PATH", stage.options.python_library_path}});
      found = true;
      return versions;
    } catch (const RunError&) {
      throw Skipped(stage.options.python + " lacks torch or transformers; PYTHON can name another");
    }
  });
  return found;
}

}  // namespace

void check_speed(const Stage& stage) {
  using Shapes = std::span<const Shape>;
  const bool has_pytorch = find_pytorch(stage);
  std::vector<Contest> contests;
  for (const Shape& shape : stage.options.tiny ? Shapes(tiny_shapes) : Shapes(real_shapes))
    contests.emplace_back(stage, shape).run_side_by_side(has_pytorch);
  for (Contest& contest : contests) contest.run_largest_batch();
}

}  // namespace troupe::gpu_check
