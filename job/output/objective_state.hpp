// What a checkpoint keeps for its objective: the reference's log-probabilities, and the generations that have
// been sampled and not yet trained on in full. docs/checkpoints.md has the format.
#pragma once

#include <filesystem>

#include "comm/control/rank_protocol.hpp"
#include "io/checkpoint/manifest.hpp"

namespace troupe {

struct ObjectiveState {
  static constexpr const char* file_name = "objective.json";

  struct Pending {
    control::Generation generation;
    // Once it is scored. A completion that no function judged has the reward NaN.
    std::optional<control::Scored> scored;
    std::vector<double> rewards;
    std::vector<std::string> details;  // For each completion, a JSON object of what else is logged.
  };

  // Returns what still holds for the job that `run` describes, or nothing if the file is missing or damaged.
  static std::optional<ObjectiveState> read(const std::filesystem::path& checkpoint, const Manifest& run);
  void write(const std::filesystem::path& checkpoint, const Manifest& run) const;

  control::References references;
  std::map<control::GenerationId, Pending> generations;
};

}  // namespace troupe
