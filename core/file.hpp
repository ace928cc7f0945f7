// Open files and temporary folders. Every error names the path and the system's reason.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "core/error.hpp"

namespace troupe {

// The system's words for errno.
std::string system_reason();

// A file cannot be opened, since it or its folder is not there.
class MissingFile : public InputError {
 public:
  using InputError::InputError;
};

// Whether it is a MissingFile, or the like from std::filesystem.
bool is_about_missing_file(const std::exception& error);

// Failing to open is an InputError; failing to read or write afterwards is a RunError. Any thread may read
// or write at any time.
class File {
 public:
  enum class Mode {
    read,
    update,  // Reads and writes, creating the file if needed.
    replace  // As update, and empties the file.
  };

  File(std::filesystem::path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // A file on the folder's file system that has no name, so that it vanishes however the process ends.
  static File unnamed(const std::filesystem::path& folder);

  // Like unnamed(), but in memory.
  static File in_memory(const char* label);

  // Another handle to a file that this process holds or has inherited.
  static File duplicate(int descriptor, std::filesystem::path label);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Reads and writes move every byte or throw.
  void read(int64_t offset, void* data, int64_t bytes) const;
  void write(int64_t offset, const void* data, int64_t bytes) const;

  // Takes the disk space for so many bytes, where the file system can.
  void reserve(int64_t bytes) const;

  void sync() const;

  // Changes whenever the file is written to.
  std::string stamp() const;

 private:
  File(int descriptor, std::filesystem::path path);

  int descriptor_;
  std::filesystem::path path_;
};

// Shows a whole file, a MiB at a time. Stored checksums depend on that size.
void for_each_block(const File& file, const std::function<void(std::span<const std::byte>)>& take);

// Reads a file or a pipe to its end. Throws InputError for a folder, a device other than /dev/null, a pipe
// that nothing writes to, or more than `most_bytes`.
std::string read_file(const std::filesystem::path& path, size_t most_bytes);
std::string read_file(const std::filesystem::path& path);

void write_file(const std::filesystem::path& path, std::string_view text);

// A reader sees the old file or the new, also after a crash. Only one writer at a time may call it.
void replace_file(const std::filesystem::path& path, std::string_view text);

// The bytes of some files, by their paths within a folder.
using FolderContents = std::map<std::filesystem::path, std::string>;

// Also creates the subfolders that the files need.
void write_files(const std::filesystem::path& folder, const FolderContents& files);

// Puts a folder's files and their names on the disk.
void sync_contents(const std::filesystem::path& folder);

// A new folder with mode 0700, removed with its contents on destruction.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace troupe
