// The bytes of a data file, a block at a time, unpacked if it is gzip-compressed.
#pragma once

#include <memory>
#include <string>

#include "core/file.hpp"

namespace troupe {

class ByteSource {
 public:
  explicit ByteSource(const std::filesystem::path& path);
  ~ByteSource();

  // Only the last block is short, and it may be empty.
  std::string next_block();
  bool has_ended() const { return has_ended_; }

  // Why the bytes ended early, and a way out; or empty.
  const std::string& fault() const { return fault_; }

  // Of the file as it is stored.
  int64_t bytes_done() const;

 private:
  struct Inflater;

  std::string read_stored();
  void inflate_into(std::string& block);

  File file_;
  const int64_t size_ = file_.size();
  int64_t offset_ = 0;
  std::unique_ptr<Inflater> inflater_;
  bool has_ended_ = false;
  std::string fault_;
};

}  // namespace troupe
