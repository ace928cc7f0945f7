// The order in which the datasets library shuffles rows.
#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

// numpy.random.default_rng(seed).permutation(size), for a size below 2^32.
std::vector<int64_t> numpy_permutation(int64_t size, uint32_t seed);

}  // namespace troupe
