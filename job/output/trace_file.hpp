// Writes the ranks' spans in the Trace Event format that Perfetto opens: a process per rank, a track per
// stream.
#pragma once

#include <filesystem>
#include <map>

#include "core/file.hpp"
#include "core/trace.hpp"

namespace troupe {

// The file is valid JSON after every call, so a failed run leaves a readable trace.
class TraceFile {
 public:
  // Replaces an earlier trace. Throws InputError for any other file.
  explicit TraceFile(const std::filesystem::path& path);

  void add(int64_t rank, const std::vector<Span>& spans);

 private:
  void append(std::string text);

  File file_;
  int64_t end_ = 0;  // Where the closing brackets start.
  int64_t origin_;
  std::map<std::pair<int64_t, std::string>, size_t> tracks_;
};

}  // namespace troupe
