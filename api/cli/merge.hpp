// `troupe merge`: folds a LoRA adapter into its model.
#pragma once

#include <string>

#include "core/environment.hpp"

namespace troupe {

struct MergeCommand {
  std::string model_name_or_path;  // By default the one that the adapter names.
  std::string model_revision;      // Likewise.
  std::string cache_dir;
  std::string adapter_name_or_path;
  std::string output_dir;
  bool overwrite_output_dir = false;
  std::string save_dtype = "float32";
  bool allow_other_base = false;
  bool allow_unused_weights = false;
};

void run_command(const MergeCommand& command, const Environment& environment);

}  // namespace troupe
