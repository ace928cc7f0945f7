// The header of a safetensors file: a 64-bit length, then JSON that gives each tensor's type, shape and
// place in the bytes that follow.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/dtype.hpp"
#include "core/file.hpp"
#include "core/partition.hpp"

namespace troupe {

// In bytes. The format's own readers stop here too.
constexpr int64_t largest_safetensors_header = 100'000'000;

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;

  int64_t bytes() const;
  // All of the tensor. A box takes the last dimension as columns, and all the others together as rows.
  Box whole() const;
};

// A tensor of any type, known only as bytes.
struct RawTensor {
  std::string name;
  std::string type;  // As the file spells it.
  std::vector<int64_t> shape;
  int64_t bytes = 0;
};

// The types must be f32, bf16 or f16.
std::vector<RawTensor> as_raw(const std::vector<TensorInfo>& tensors);

// A tensor in pieces of whole rows, each small enough to hold in memory.
std::vector<Box> row_blocks(const TensorInfo& tensor);

struct StoredTensor {
  TensorInfo info;           // Its dtype means nothing unless `convertible`.
  std::string type;          // As the file spells it: "BF16", "I64" and so on.
  bool convertible = false;  // The type is f32, bf16 or f16.
  Range place;               // Bytes from the start of the file.

  RawTensor raw() const { return {info.name, type, info.shape, place.size()}; }
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

// Throws InputError unless the tensors fill the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const File& file);

// The bytes that precede the tensors' contents. The tensors have distinct names.
std::string encode_safetensors_header(std::vector<RawTensor> tensors,
                                      const std::map<std::string, std::string>& metadata);

}  // namespace troupe
