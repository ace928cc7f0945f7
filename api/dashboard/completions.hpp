// Reads the end of a GRPO job's completions.jsonl, which the job may be writing.
#pragma once

#include <filesystem>

#include "comm/control/packed_json.hpp"

namespace troupe::dashboard {

// The last few, oldest first, each with step, prompt, completion, reward, rewards and advantage. Long texts
// are cut. Empty unless the folder has a plain file of that name.
Json latest_completions(const std::filesystem::path& output_dir);

}  // namespace troupe::dashboard
