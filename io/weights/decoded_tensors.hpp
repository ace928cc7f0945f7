// A model's tensors as numbers: those in its files, with each quantised one in the place of its packed parts.
#pragma once

#include <memory>
#include <set>

#include "io/weights/coded_weights.hpp"
#include "io/weights/tensor_files.hpp"

namespace troupe {

// One quantised format. It may keep what it last read.
class QuantisedFormat {
 public:
  struct Tensor {
    TensorInfo info;                 // Decoded, in the narrowest type that holds its values.
    std::vector<std::string> parts;  // The stored tensors that it is made of.
    std::string scheme;              // Such as "nested nf4", "int8" or "mxfp4". Empty if it has no codes.
    float scale_offset = 0;          // Of nested scales.
  };

  virtual ~QuantisedFormat() = default;

  // Those of the files' tensors that have this format. Throws InputError if their parts do not fit together.
  virtual std::vector<Tensor> find(const TensorFiles& files) const = 0;

  // Fills `values` with a box that lies inside the tensor and is not empty.
  virtual void decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) = 0;

  // For a tensor with a scheme. Reads the codes of at least these weights, counted in the order of the file.
  virtual void read_codes(const TensorFiles& files, const Tensor& tensor, Range weights,
                          CodedWeights& to) const;
};

// Its members are like those of TensorFiles, but only one thread at a time may read a quantised tensor.
class DecodedTensors {
 public:
  // The files must outlive this. `own_format` is one that only these files may have.
  explicit DecodedTensors(const TensorFiles& files, std::unique_ptr<QuantisedFormat> own_format = nullptr);

  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  const TensorInfo& info(const std::string& name) const;
  void read(const std::string& name, const Box& box, View to) const;

  // Empty unless the tensor is quantised.
  std::string scheme_of(const std::string& name) const;
  // For a quantised tensor, as in QuantisedFormat.
  void read_codes(const std::string& name, Range weights, CodedWeights& to) const;

 private:
  struct Packed {
    QuantisedFormat::Tensor tensor;
    QuantisedFormat* format = nullptr;
  };

  const Packed* find(const std::string& name) const;

  const TensorFiles& files_;
  std::vector<std::unique_ptr<QuantisedFormat>> formats_;
  std::map<std::string, Packed> packed_;
  std::set<std::string> parts_;
};

}  // namespace troupe
