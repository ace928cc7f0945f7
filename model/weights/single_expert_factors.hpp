// Reads an adapter of transformers 4, which has factors for each expert's three modules, as PEFT converts it.
// Gate and up become one matrix of twice the rank: their A lie one below the other, and their B along a
// diagonal.
#pragma once

#include "io/weights/decoded_tensors.hpp"

namespace troupe {

// It also gives Mixtral's other tensors their peft_name.
class SingleExpertFactors final : public QuantisedFormat {
 public:
  std::vector<Tensor> find(const TensorFiles& files) const override;
  void decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) override;
};

// The stacks that the files have such factors for, by peft_name and with the adapter's prefix.
std::set<std::string> stacks_of_single_experts(const TensorFiles& files);

}  // namespace troupe
