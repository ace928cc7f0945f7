#include "core/random.hpp"

#include <cmath>
#include <numbers>

namespace troupe {

double RandomKey::normal() const {
  return std::sqrt(-2 * std::log(1 - (*this)[0].uniform())) *
         std::cos(2 * std::numbers::pi * (*this)[1].uniform());
}

}  // namespace troupe
