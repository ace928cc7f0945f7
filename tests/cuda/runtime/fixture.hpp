// What the tests of the device layer share: a fresh stand-in, and ways to put numbers on a GPU and get them
// back.
#pragma once

#include <gmock/gmock.h>

#include <future>

#include "core/cuda/cuda_device.hpp"
#include "tests/standin/libraries/standin.hpp"

namespace troupe::test {

constexpr uint64_t seeds = 20;

// A test fails if it leaves a violation behind.
class OnStandin : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

// Null removes it. No other thread may be running a test's code.
void set_variable(const char* name, const char* value);

using Numbers = std::vector<double>;

// Both wait for the stream.
void upload(Device& device, Stream& stream, const Numbers& numbers, View target);
Numbers download(Device& device, Stream& stream, View source);

void launch(Stream& stream, const char* name, std::function<void()> body);

// Empty for no error.
std::string text_of(const std::exception_ptr& error);

// Waits for the fence, and gives the text of its error.
std::string error_on(Stream& stream, const Fence& fence);

}  // namespace troupe::test
