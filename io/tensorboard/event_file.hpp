// A file of scalars that TensorBoard reads: Event messages of protobuf, framed as TFRecords.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/file.hpp"

namespace troupe {

class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, double>>;  // By tag.

  // Starts a new file in the folder, which must exist. Throws InputError or RunError.
  EventFile(const std::filesystem::path& folder, const std::string& host);

  // Makes readers forget what this file and the folder's earlier ones say of that step and the later ones.
  void start_over_at(int64_t step);

  void add(int64_t step, const Scalars& scalars);

  // Hands what was added to the system. After a RunError it may be called again, and nothing is lost.
  void flush();

 private:
  void add_event(int64_t step, const std::string& content);

  File file_;
  int64_t size_ = 0;
  std::string unwritten_;
};

}  // namespace troupe
