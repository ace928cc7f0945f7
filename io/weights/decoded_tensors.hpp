// A model's tensors as numbers: those in its files, with each quantised one in the place of its packed parts.
#pragma once

#include <memory>
#include <set>

#include "io/weights/tensor_files.hpp"

namespace troupe {

// One quantised format. It may keep what it last read.
class PackedFormat {
 public:
  struct Tensor {
    TensorInfo info;                 // Decoded, in the narrowest type that holds its values.
    std::vector<std::string> parts;  // The stored tensors that it is made of.
  };

  virtual ~PackedFormat() = default;

  // Those of the files' tensors that have this format. Throws InputError if their parts do not fit together.
  virtual std::vector<Tensor> find(const TensorFiles& files) const = 0;

  // Fills `values` with a box that lies inside the tensor and is not empty.
  virtual void decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) = 0;
};

// Its members are like those of TensorFiles, but for one thread at a time.
class DecodedTensors {
 public:
  // The files must outlive this.
  explicit DecodedTensors(const TensorFiles& files);

  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  const TensorInfo& info(const std::string& name) const;
  void read(const std::string& name, const Box& box, View to) const;

 private:
  struct Packed {
    PackedFormat::Tensor tensor;
    PackedFormat* format = nullptr;
  };

  const TensorFiles& files_;
  std::vector<std::unique_ptr<PackedFormat>> formats_;
  std::map<std::string, Packed> packed_;
  std::set<std::string> parts_;
};

}  // namespace troupe
