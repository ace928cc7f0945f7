// The stand-in's cuBLASLt: its column-major arithmetic, and what it refuses.
#include <cublasLt.h>

#include "tests/cuda/runtime/bare_gpu.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

// D, of 2 x 2, = 2 op(A) B + beta D + bias, over a depth of 3. Offsets count floats.
struct Product {
  int32_t transpose_a = CUBLAS_OP_N;
  int64_t leading_a = 2;
  int64_t depth_b = 3;
  int64_t offset_a = 0;
  cudaDataType type_b = CUDA_R_32F;
  float beta = 0;
  bool biased = false;
  uint32_t promised_alignment_a = 256;
  uint64_t promised_workspace = 0;
  size_t workspace = 0;
};

class StandinCublas : public BareGpu {
 protected:
  static constexpr int64_t at_b = 64;
  static constexpr int64_t at_d = 128;
  static constexpr int64_t at_bias = 192;
  static constexpr int64_t at_workspace = 256;

  void put(int64_t offset, const std::vector<float>& values) {
    cudaMemcpyAsync(memory + offset, values.data(), values.size() * sizeof(float), cudaMemcpyDefault, stream);
  }

  std::array<float, 4> multiply(const Product& product) {
    const bool transposed = product.transpose_a == CUBLAS_OP_T;
    cublasLtMatrixLayoutOpaque_t a;
    cublasLtMatrixLayoutOpaque_t b;
    cublasLtMatrixLayoutOpaque_t d;
    cublasLtMatrixLayoutInit(&a, CUDA_R_32F, transposed ? 3 : 2, transposed ? 2 : 3, product.leading_a);
    cublasLtMatrixLayoutInit(&b, product.type_b, product.depth_b, 2, 3);
    cublasLtMatrixLayoutInit(&d, CUDA_R_32F, 2, 2, 2);

    cublasLtMatmulDescOpaque_t description;
    const uint32_t epilogue = product.biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    const void* bias = memory + at_bias;
    cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(&description, CUBLASLT_MATMUL_DESC_TRANSA, &product.transpose_a, 4);
    cublasLtMatmulDescSetAttribute(&description, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4);
    cublasLtMatmulDescSetAttribute(&description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8);

    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                         &product.promised_alignment_a, 4);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &product.promised_workspace, 8);

    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulHeuristicResult_t choice{};
    int choices = 0;
    const float alpha = 2;
    cublasLtCreate(&handle);
    cublasLtMatmulAlgoGetHeuristic(handle, &description, &a, &b, &d, &d, &preference, 1, &choice, &choices);
    cublasLtMatmul(handle, &description, &alpha, memory + product.offset_a, &a, memory + at_b, &b,
                   &product.beta, memory + at_d, &d, memory + at_d, &d, &choice.algo, memory + at_workspace,
                   product.workspace, stream);
    cublasLtDestroy(handle);

    std::array<float, 4> result{};
    cudaMemcpyAsync(result.data(), memory + at_d, sizeof result, cudaMemcpyDefault, stream);
    return result;
  }
};

TEST_F(StandinCublas, MultipliesColumnMajorMatrices) {
  put(0, {1, 2, 3, 4, 5, 6, 7, 8});
  put(at_b, {1, 0, 1, 0, 1, 0});
  put(at_bias, {100, 200});
  EXPECT_THAT(multiply({}), ElementsAre(12, 16, 6, 8));
  EXPECT_THAT(multiply({.beta = 1, .biased = true}), ElementsAre(124, 232, 112, 216));
  EXPECT_THAT(multiply({.transpose_a = CUBLAS_OP_T, .leading_a = 4}), ElementsAre(8, 24, 4, 12));
  EXPECT_THAT(
      multiply({.offset_a = 1, .promised_alignment_a = 4, .promised_workspace = 512, .workspace = 512}),
      ElementsAre(16, 20, 8, 10));
}

TEST_F(StandinCublas, RefusesMisuse) {
  multiply({.leading_a = 1});
  expect_violation("A has 2 rows but a leading dimension of 1");
  multiply({.leading_a = 1000});
  expect_violation("runs past the end");
  multiply({.depth_b = 2});
  expect_violation("the shapes");
  multiply({.offset_a = 4});
  expect_violation("A is not aligned to 256 bytes");
  multiply({.type_b = CUDA_R_16F});
  expect_violation("must share a type");
  multiply({.promised_workspace = 512, .workspace = 256});
  expect_violation("the workspace is smaller");
}

}  // namespace
}  // namespace troupe::test
