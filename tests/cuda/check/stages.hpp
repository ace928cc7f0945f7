// The stages of the check. Each adds its items to the report.
#pragma once

#include "comm/cuda_entry.hpp"
#include "tests/cuda/check/options.hpp"
#include "tests/cuda/check/report.hpp"
#include "tests/cuda/check/runner.hpp"

namespace troupe::gpu_check {

struct Stage {
  const Options& options;
  const std::vector<Gpu>& gpus;
  Report& report;
  Runner runner;
  std::filesystem::path work;  // Empty at first, and removed afterwards.

  // Runs `troupe train`, logging every step, and returns its messages.
  std::string train(const test::Flags& flags, std::chrono::seconds limit) const {
    using test::operator|;
    test::Words words = test::command(
        "train", flags | test::Flags{{"logging_steps", "1"}, {"save_strategy", "no"}, {"max_restarts", "0"}});
    words.insert(words.begin(), options.troupe);
    return runner.run(std::move(words), limit);
  }
};

void check_doctor(const Stage& stage);
void check_kernels(const Stage& stage);
void check_parity(const Stage& stage);
void check_groups(const Stage& stage);
void check_speed(const Stage& stage);

}  // namespace troupe::gpu_check
