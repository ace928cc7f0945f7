// The back end of these tests: the CUDA kernels, on whichever GPU the program provides.
#include "tests/kernels/backends.hpp"

#include <gtest/gtest.h>

#include "tests/cuda/kernels/gpu.hpp"

namespace troupe::test {

namespace {

AttentionPath attention_path = AttentionPath::own;
bool is_batch_invariant = false;

}  // namespace

UsingCudnn::UsingCudnn() { attention_path = AttentionPath::cudnn; }
UsingCudnn::~UsingCudnn() { attention_path = AttentionPath::own; }

BatchInvariant::BatchInvariant() { is_batch_invariant = true; }
BatchInvariant::~BatchInvariant() { is_batch_invariant = false; }

// Small matrices of packed weights are then decoded in several parts.
GpuKernelOptions test_options() {
  return {.choices = {.attention = attention_path,
                      .decoded_bytes = 48 << 10,
                      .batch_invariant = is_batch_invariant},
          .warn = [](const std::string& text) {
            if (text.find("self-check") != std::string::npos) ADD_FAILURE() << text;
          }};
}

// A second run must repeat the first one's bits. The shim gives it another order of blocks and threads.
void for_each_family(const std::function<void(std::span<const Backend>)>& visit, Members members) {
  with_gpu([&](Device& device, Kernels& kernels) {
    std::vector<Backend> family{{"CUDA", device, kernels}};
    if (members == Members::all) family.push_back({"CUDA again", device, kernels});
    visit(family);
  });
}

void for_each_backend(const std::function<void(const Backend&)>& visit) {
  with_gpu([&](Device& device, Kernels& kernels) { visit({"CUDA", device, kernels}); });
}

}  // namespace troupe::test
