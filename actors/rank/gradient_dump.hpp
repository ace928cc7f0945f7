// A hook that writes each step's gradient into tensor files, for `troupe verify`.
#pragma once

#include <filesystem>
#include <optional>

#include "actors/rank/hook.hpp"

namespace troupe {

class GradientDump final : public Hook {
 public:
  // Each step's folder must already hold blank tensor files. A skipped step's files stay blank.
  explicit GradientDump(std::filesystem::path folder) : folder_(std::move(folder)) {}

  static std::filesystem::path folder_of(const std::filesystem::path& folder, int64_t step) {
    return folder / std::to_string(step);
  }

  std::vector<HookCall> plan(const HookSetup& setup) override;
  void after_step(const HookStep& step) override;

 private:
  const std::filesystem::path folder_;
  std::vector<UnitSlice> slices_;
  std::optional<WeightTransfer> transfer_;
};

}  // namespace troupe
