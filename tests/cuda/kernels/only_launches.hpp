// What a step may ask of the driver: launches, and no memory, descriptor or wait.
#pragma once

#include <gtest/gtest.h>

#include "tests/standin/libraries/standin.hpp"

namespace troupe::test {

inline void expect_only_launches(const standin::Counts& before, const standin::Counts& after) {
  EXPECT_GT(after.kernel_launches, before.kernel_launches);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(after.frees, before.frees);
  EXPECT_EQ(after.stream_synchronizations, before.stream_synchronizations);
  EXPECT_EQ(after.device_synchronizations, before.device_synchronizations);
  EXPECT_EQ(after.event_synchronizations, before.event_synchronizations);
}

}  // namespace troupe::test
