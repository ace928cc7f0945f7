// Runs the real program with the CUDA module's sources on the stand-in, and compares its jobs with the CPU's.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <sstream>

#include "tests/harness/model_copy.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

namespace fs = std::filesystem;

// Some hundred roundings of f32. The weights' change also inherits the rounding of the weights themselves.
constexpr double tolerance = 2e-5;
constexpr double change_tolerance = 10 * tolerance;

class CudaJob : public testing::Test {
 protected:
  // SGD with clipping shows a wrongly scaled gradient, which Adam would hide.
  static Flags job(const std::string& model, const Flags& more = {}) {
    return fixture_job(model) |
           Flags{{"num_processes", "4"},
                 {"tensor_parallel_size", "2"},
                 {"zero_stage", "3"},
                 {"per_device_train_batch_size", "1"},
                 {"gradient_accumulation_steps", "2"},
                 {"bf16", "false"},
                 {"optim", "sgd"},
                 {"learning_rate", "0.2"},
                 {"max_steps", "3"},
                 {"logging_steps", "1"},
                 {"save_dtype", "float32"},
                 {"ddp_timeout", "60"}} |
           more;
  }

  // On one GPU, with no precision flag, and with rows that tensor cores take at their full rate.
  Flags wide_job(const Flags& more = {}, const Json& changes = Json::object()) const {
    Json config{{"hidden_size", 64},        {"intermediate_size", 200}, {"num_attention_heads", 6},
                {"num_key_value_heads", 3}, {"head_dim", 16},           {"vocab_size", 517},
                {"num_hidden_layers", 1}};
    config.update(changes);
    Flags flags = random_job(scratch_, config, {90, 7, 33, 70});
    flags.erase("use_cpu");
    return flags | Flags{{"num_processes", "1"},   {"per_device_train_batch_size", "4"},
                         {"optim", "sgd"},         {"learning_rate", "0.2"},
                         {"max_steps", "1"},       {"logging_steps", "1"},
                         {"save_dtype", "float32"}} |
           more;
  }

  static Flags standin(const Flags& more = {}) {
    return Flags{{"TROUPE_CUDA_MODULE", TROUPE_STANDIN}} | more;
  }

  Ended run(const Flags& flags, const Flags& variables = {}) const {
    Words words = command(
        "train", flags | Flags{{"use_cpu", "false"}, {"output_dir", out_}, {"overwrite_output_dir", "true"}});
    words.emplace_back("--json");
    return run_program(words, standin(variables));
  }

  testing::AssertionResult matches_cpu(const Flags& flags, const Flags& variables = {},
                                       double logged_within = tolerance,
                                       double change_within = change_tolerance) {
    ended_ = run(flags, variables);
    if (ended_.status != 0) return testing::AssertionFailure() << ended_.messages;
    const Trained cpu = train(
        Flags{{"use_cpu", "true"}, {"bf16", result().at("dtype") == "bfloat16" ? "true" : "false"}} | flags);
    const std::vector<Json> steps = logged(out_, "loss");
    const std::vector<Json> evaluations = logged(out_, "eval_loss");
    const auto near = [&](const Json& got, double expected) {
      return std::abs(got.get<double>() / expected - 1) <= logged_within;
    };
    for (size_t i = 0; i < cpu.steps.size(); ++i) {
      const bool same_norm = cpu.steps[i].skipped ? steps.at(i)["grad_norm"].is_null()
                                                  : near(steps.at(i)["grad_norm"], cpu.steps[i].grad_norm);
      if (!same_norm || !near(steps[i]["loss"], cpu.steps[i].loss)) {
        return testing::AssertionFailure()
               << steps[i] << " is not " << cpu.steps[i].loss << ", " << cpu.steps[i].grad_norm;
      }
    }
    for (size_t i = 0; i < cpu.evaluations.size(); ++i) {
      if (!near(evaluations.at(i)["eval_loss"], cpu.evaluations[i].loss))
        return testing::AssertionFailure() << evaluations[i];
    }
    const Tensors start = read_tensors(
        flags.at(flags.contains("adapter_name_or_path") ? "adapter_name_or_path" : "model_name_or_path"));
    return tensors_near(change_between(start, read_tensors(out_)), change_between(start, cpu.weights),
                        change_within);
  }

  // The back ends round differently. A weight's change agrees as each does with fp32, and a mean does better.
  testing::AssertionResult matches_cpu_in_bf16(const Flags& flags, const Flags& variables = {}) {
    return matches_cpu(flags, variables, 4 * 0x1p-8, 16 * 0x1p-8);
  }

  Json result() const { return Json::parse(ended_.output); }

  // The stand-in's counts of a job, over all of its processes.
  std::map<std::string, int64_t> counts_of(const Flags& flags, const Flags& variables = {}) const {
    const Scratch folder;
    const Ended ended = run(flags, variables | Flags{{"TROUPE_STANDIN_COUNTS", folder / "counts"}});
    EXPECT_EQ(ended.status, 0) << ended.messages;
    std::map<std::string, int64_t> totals;
    for (const fs::directory_entry& file : fs::directory_iterator(folder.path())) {
      std::istringstream lines(read_file(file));
      std::string name;
      for (int64_t count = 0; lines >> name >> count;) totals[name] += count;
    }
    return totals;
  }

  Scratch scratch_;
  fs::path out_ = scratch_ / "out";
  Ended ended_;
};

}  // namespace troupe::test
