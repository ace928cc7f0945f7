#include "core/error.hpp"

#include <cstdio>
#include <cstdlib>

namespace troupe {

void assertion_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "troupe has a bug: {} does not hold at {}:{}\n", condition, file, line);
  std::abort();
}

}  // namespace troupe
