// The formats in which bitsandbytes saves a linear module's weight, always as [outputs, inputs]. In 4 bits:
//   NAME                                 two codes in a byte, under any type
//   NAME.absmax, NAME.quant_map          a scale for each 64 weights, and the code book
//   NAME.quant_state.bitsandbytes__nf4   or __fp4: JSON, with the shape and the sizes of blocks
//   NAME.nested_absmax, .nested_quant_map   the same again for the scales, if those are bytes
// In 8 bits, MODULE.weight has the codes, MODULE.SCB each row's scale, and MODULE.weight_format a 0.
#pragma once

#include "io/weights/decoded_tensors.hpp"

namespace troupe {

class Bitsandbytes final : public QuantisedFormat {
 public:
  std::vector<Tensor> find(const TensorFiles& files) const override;
  void decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) override;
  void read_codes(const TensorFiles& files, const Tensor& tensor, Range weights,
                  CodedWeights& to) const override;

 private:
  CodedWeights coded_;  // Kept only for its memory.
};

}  // namespace troupe
