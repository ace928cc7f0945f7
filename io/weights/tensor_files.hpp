// The safetensors files of a model folder, read and written box by box, so that no rank holds more than
// its share. A tensor of shape [n] is one row, one of shape [r, c] has r rows, and one of shape [e, r, c]
// has e · r. A tensor that is stored under its older_name() also answers to the current one.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/weights/safetensors_file.hpp"

namespace troupe {

// The descriptors of a folder's open files, by name. They reach the same bytes after the files are moved,
// replaced or removed, also in a child process.
using HeldFiles = std::map<std::string, int>;

class TensorFiles {
 public:
  using Access = SafetensorsFile::Access;
  static constexpr int64_t usual_shard_bytes = 5'000'000'000;

  // Opens model.safetensors, or the shards that model.safetensors.index.json lists, or an adapter's file.
  // Throws InputError if they are missing, damaged or cut short.
  explicit TensorFiles(const std::filesystem::path& folder, Access access = Access::read);
  // Reads the descriptors that held() gave, or opens the folder if `held` is empty.
  TensorFiles(const std::filesystem::path& folder, const HeldFiles& held);
  ~TensorFiles();

  // The descriptors stay open as long as this object lives.
  HeldFiles held() const;
  // Changes whenever one of the files is written to.
  std::string stamp() const;

  // Empty if no file's header has the key.
  std::string metadata(const std::string& key) const;

  // Lays out files for these tensors, with their space reserved and their contents still to be written.
  // Several processes may then open the folder and write disjoint boxes. Earlier weight files in the folder
  // are removed.
  static void create(const std::filesystem::path& folder, const std::vector<TensorInfo>& tensors,
                     int64_t largest_file = usual_shard_bytes) {
    create_raw(folder, as_raw(tensors), largest_file);
  }
  static void create_raw(const std::filesystem::path& folder, const std::vector<RawTensor>& tensors,
                         int64_t largest_file = usual_shard_bytes);

  static void create_adapter(const std::filesystem::path& folder, const std::vector<TensorInfo>& tensors,
                             std::map<std::string, std::string> metadata = {});

  const std::filesystem::path& folder() const;
  // As they are stored, in alphabetical order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;

  // Throws InputError if there is no such tensor, or its type is not f32, bf16 or f16.
  const TensorInfo& info(const std::string& name) const;

  // Both take contiguous host memory with the box's size, and convert between its type and the file's.
  void read(const std::string& name, const Box& box, View to) const;
  void write(const std::string& name, const Box& box, View from) const;

  // For a tensor of any type. An offset counts from the tensor's first byte.
  RawTensor raw(const std::string& name) const;
  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> to) const;
  void write_bytes(const std::string& name, int64_t offset, std::span<const std::byte> from) const;

  void sync() const;

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

}  // namespace troupe
