// GPU 0 of the stand-in through NVIDIA's own functions, for tests of the stand-in itself.
#pragma once

#include "tests/cuda/runtime/fixture.hpp"

namespace troupe::test {

class BareGpu : public OnStandin {
 protected:
  void SetUp() override {
    OnStandin::SetUp();
    cudaSetDevice(0);
    for (cudaStream_t* each : {&stream, &second_stream})
      cudaStreamCreateWithFlags(each, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&memory), bytes);
  }

  void TearDown() override {
    cudaFree(memory);
    for (cudaStream_t each : {stream, second_stream}) cudaStreamDestroy(each);
    OnStandin::TearDown();
  }

  // Also revives the GPU.
  static void expect_violation(const std::string& text) {
    EXPECT_THAT(standin::take_violations(), testing::ElementsAre(testing::HasSubstr(text)));
    standin::reset();
    cudaSetDevice(0);
  }

  static constexpr size_t bytes = 4096;
  cudaStream_t stream = nullptr;
  cudaStream_t second_stream = nullptr;
  float* memory = nullptr;
};

}  // namespace troupe::test
