// Finds the files of the shipped examples.
#pragma once

#include "tests/support/files.hpp"

namespace troupe::test {

inline std::filesystem::path example(const std::string& name) {
  return (fixture("../../examples") / name).lexically_normal();
}

}  // namespace troupe::test
