// One open safetensors file, read and written box by box through a bounded buffer.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/view.hpp"
#include "io/weights/safetensors_header.hpp"

namespace troupe {

// Any number of threads and processes may read at once, or write disjoint boxes.
class SafetensorsFile {
 public:
  enum class Access { read, write };

  // Throws InputError if the file is missing, damaged or cut short.
  explicit SafetensorsFile(const std::filesystem::path& path, Access access = Access::read);
  explicit SafetensorsFile(File file);

  // Replaces the file with one whose tensors are zero and whose space is reserved. Throws RunError, and
  // leaves no file, if the disk is too full.
  static void create(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
                     const std::map<std::string, std::string>& metadata = {}) {
    create_raw(path, as_raw(tensors), metadata);
  }
  static void create_raw(const std::filesystem::path& path, const std::vector<RawTensor>& tensors,
                         const std::map<std::string, std::string>& metadata = {});

  const File& file() const { return file_; }
  const std::filesystem::path& path() const { return file_.path(); }
  const std::map<std::string, std::string>& metadata() const { return header_.metadata; }

  // In alphabetical order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return header_.tensors.contains(name); }

  // Throws InputError if there is no such tensor, or its type is not f32, bf16 or f16.
  const TensorInfo& info(const std::string& name) const { return stored(name).info; }

  // Both take contiguous host memory with the box's size, and convert between its type and the file's. They
  // throw InputError if the box reaches outside the tensor.
  void read(const std::string& name, const Box& box, View to) const;
  void write(const std::string& name, const Box& box, View from) const;

  // For a tensor of any type. An offset counts from the tensor's first byte.
  RawTensor raw(const std::string& name) const { return any_stored(name).raw(); }
  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> to) const;
  void write_bytes(const std::string& name, int64_t offset, std::span<const std::byte> from) const;

  void sync() const { file_.sync(); }

 private:
  const StoredTensor& any_stored(const std::string& name) const;
  const StoredTensor& stored(const std::string& name) const;

  File file_;
  SafetensorsHeader header_;
};

}  // namespace troupe
