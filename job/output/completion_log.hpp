// completions.jsonl: a line for each completion that a GRPO run has trained on.
#pragma once

#include "core/file.hpp"
#include "io/data/data_source.hpp"
#include "io/json_file.hpp"

namespace troupe {

class CompletionLog {
 public:
  static constexpr const char* file_name = "completions.jsonl";

  // Throws InputError if the folder has a file of that name which the job reads, or which is no such log.
  static void check_place(const std::filesystem::path& folder, const std::vector<DataSource>& sources);

  // Gives another run's log a free name such as completions-2.jsonl, which it returns.
  static std::optional<std::filesystem::path> set_aside(const std::filesystem::path& folder);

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
