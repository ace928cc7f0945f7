// The 4-bit format of gpt-oss's published experts. A tensor NAME of shape [experts, inputs, outputs] is
// stored transposed, in groups of 32 inputs:
//   NAME_blocks  [experts, outputs, inputs / 32, 16]  two E2M1 numbers in a byte, the first in its low half
//   NAME_scales  [experts, outputs, inputs / 32]      a byte s, which multiplies its group by 2^(s - 127)
#pragma once

#include "io/weights/decoded_tensors.hpp"

namespace troupe {

class Mxfp4 final : public QuantisedFormat {
 public:
  std::vector<Tensor> find(const TensorFiles& files) const override;
  void decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) override;
  void read_codes(const TensorFiles& files, const Tensor& tensor, Range weights,
                  CodedWeights& to) const override;

 private:
  // Some outputs of one expert, which are consecutive in the file.
  struct Stretch {
    std::string tensor;
    Range outputs;  // Counted over all experts.

    bool operator==(const Stretch&) const = default;
  };

  void hold(const TensorFiles& files, const Tensor& tensor, Range outputs);
  // Writes a row for each input, with a column for each output that is held.
  void decode_held(int64_t groups, Range inputs, float* values) const;

  // A box of a few inputs has bytes all over its expert, so the expert is read once for all such boxes.
  Stretch held_;
  std::vector<uint8_t> blocks_;
  std::vector<uint8_t> scales_;
};

}  // namespace troupe
