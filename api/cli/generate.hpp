// `troupe generate`
#pragma once

#include <string>
#include <vector>

#include "core/environment.hpp"
#include "model/generator.hpp"

namespace troupe {

struct GenerateCommand {
  std::string model_name_or_path;
  std::string model_revision = "main";
  std::vector<std::string> prompts;
  bool chat = false;               // Each prompt is a user's turn.
  std::vector<int32_t> input_ids;  // Instead of prompts, for a model with no tokenizer.
  int64_t max_new_tokens = 128;
  Sampling sampling;
  uint64_t seed = 42;
  bool json = false;
};

void run_command(const GenerateCommand& command, const Environment& environment);

}  // namespace troupe
