// Which of a model's frozen weights are packed, and how.
#pragma once

#include <functional>
#include <string>

#include "kernels/packed.hpp"

namespace troupe {

struct Quantisation {
  kernel::Codes codes = kernel::Codes::none;
  bool nested = false;
  // Is asked about each linear module of the body, and about each tensor of experts, by the tensor's name.
  std::function<bool(const std::string& tensor, bool is_expert)> packs;
};

}  // namespace troupe
