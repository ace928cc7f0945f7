// completions.jsonl: a line for each completion that a GRPO run has trained on.
#pragma once

#include "core/file.hpp"
#include "io/json_file.hpp"

namespace troupe {

class CompletionLog {
 public:
  static constexpr const char* file_name = "completions.jsonl";

  // Keeps the whole lines of the steps up to `steps_done`, which a resumed run will not write again.
  CompletionLog(const std::filesystem::path& folder, int64_t steps_done);

  // Each line starts with its "step".
  void append(const std::vector<Json>& lines);
  void sync() const { file_.sync(); }

 private:
  static File open_up_to(const std::filesystem::path& path, int64_t step);

  File file_;
};

}  // namespace troupe
