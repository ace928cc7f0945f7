#include "kernels/cuda/cublas.hpp"

#include <utility>

#include "core/cuda/cuda_calls.hpp"
#include "core/error.hpp"

namespace troupe::cuda {
namespace {

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw RunError("cuBLASLt failed to {}: {}", what, cublasLtGetStatusString(status));
}

// What cuBLASLt may say of a type, a shape or an algorithm that it does not take.
bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
         status == CUBLAS_STATUS_INVALID_VALUE;
}

// Wraps the object that create(&object, arguments...) makes.
template <class Object, class... Parameters, class... Arguments>
auto own(cublasStatus_t (*create)(Object**, Parameters...), cublasStatus_t (*destroy)(Object*),
         Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...), "create a handle or a descriptor");
  return std::unique_ptr<Object, decltype(destroy)>(object, destroy);
}

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object*, Attribute, const void*, size_t), Object* object,
         Attribute attribute, const Value& value) {
  check(setter(object, attribute, &value, sizeof(Value)), "set an attribute");
}

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

// Read in column-major order, a view is its own transpose. A single row may have any stride.
auto layout_of(const View& view) {
  return own(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type_of(view.dtype), view.cols,
             view.rows, std::max(view.stride, view.cols));
}

// cᵀ = bᵀ · aᵀ, so cuBLASLt's A is our b and its B is our a. Sums are in f32, and f32 never becomes TF32.
auto operation_of(const kernel::Matmul& call) {
  auto operation = own(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto with = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, operation.get(), attribute, value);
  };
  with(CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  with(CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (call.bias.present()) {
    with(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    with(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.data);
  }
  return operation;
}

// What NVIDIA recommends: 32 MiB from Hopper on, and 4 MiB before.
int64_t workspace_bytes(int gpu) {
  int major = 0;
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu),
              "reading the GPU's capability");
  return int64_t{major >= 9 ? 32 : 4} << 20;
}

}  // namespace

uint32_t alignment_of(const View& operand) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(operand.data) | buffer_alignment;
  return static_cast<uint32_t>(address & -address);
}

Cublas::Cublas(Device& device, int gpu)
    : workspace_(device.allocate(Memory::device, DType::u8, workspace_bytes(gpu), "cuBLASLt's workspace")),
      handle_(own(cublasLtCreate, cublasLtDestroy)) {}

std::optional<cublasLtMatmulAlgo_t> Cublas::choose(const kernel::Matmul& call) {
  const auto preference = own(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto with = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference.get(), attribute, value);
  };
  with(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_.view().bytes()));
  // The other schemes for a split depth round partial sums to c's type.
  with(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.b));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.a));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call.c));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call.c));

  const auto c = layout_of(call.c);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation_of(call).get(), layout_of(call.b).get(), layout_of(call.a).get(), c.get(),
      c.get(), preference.get(), 1, &best, &found);
  if (is_refusal(status)) return std::nullopt;
  check(status, "choose an algorithm");
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  return best.algo;
}

bool Cublas::multiply(cudaStream_t stream, const kernel::Matmul& call,
                      const cublasLtMatmulAlgo_t& algorithm) {
  const auto operation = operation_of(call);
  const auto a = layout_of(call.a);
  const auto b = layout_of(call.b);
  const auto c = layout_of(call.c);
  const View workspace = workspace_.view();
  cublasLtMatmulHeuristicResult_t needs{};
  cublasStatus_t status = cublasLtMatmulAlgoCheck(handle_.get(), operation.get(), b.get(), a.get(), c.get(),
                                                  c.get(), &algorithm, &needs);
  if (is_refusal(status) || std::cmp_greater(needs.workspaceSize, workspace.bytes())) return false;
  check(status, "check an algorithm");

  const float alpha = 1;
  const float beta = call.accumulate ? 1 : 0;
  status = cublasLtMatmul(handle_.get(), operation.get(), &alpha, call.b.data, b.get(), call.a.data, a.get(),
                          &beta, call.c.data, c.get(), call.c.data, c.get(), &algorithm, workspace.data,
                          workspace.bytes(), stream);
  if (is_refusal(status)) return false;
  check(status, "multiply matrices");
  return true;
}

}  // namespace troupe::cuda
