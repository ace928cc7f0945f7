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

  int capability() const { return gpus[0].capability; }
  // The setting for the half precision that the GPU's tensor cores take.
  std::string half_precision() const { return capability() >= 80 ? "bf16" : "fp16"; }

  // The command for `troupe train`, logging every step.
  test::Words training(const test::Flags& flags) const;

  // Runs it, and returns its notes. Throws RunError if it fails, or if any of its kernels or links falls
  // back.
  std::string train(const test::Flags& flags, std::chrono::seconds limit) const;
};

void check_doctor(const Stage& stage);
void check_kernels(const Stage& stage);
void check_sanitizer(const Stage& stage);

void check_parity(const Stage& stage);
void check_family_parity(const Stage& stage);
void check_objectives(const Stage& stage);
void check_steps(const Stage& stage);
void check_groups(const Stage& stage);

void check_speed(const Stage& stage);
void check_family_speed(const Stage& stage);
void check_compile(const Stage& stage);
void check_profile(const Stage& stage);
void check_workloads(const Stage& stage);
void check_sweep(const Stage& stage);

}  // namespace troupe::gpu_check
