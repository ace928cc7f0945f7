#include "kernels/cuda/cublas.hpp"

#include <array>
#include <utility>

#include "core/error.hpp"

namespace troupe::cuda {
namespace {

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("cuBLASLt failed to {}: out of memory", what);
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
  return CublasPointer<Object>(object, destroy);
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

cublasComputeType_t arithmetic_of(DType dtype, bool tf32) {
  return tf32 && dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

}  // namespace

uint32_t alignment_of(const View& operand, int64_t step) {
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(operand.data) | step * size_of(operand.dtype) | buffer_alignment;
  return static_cast<uint32_t>(address & -address);
}

// Read in column-major order, a view is its own transpose. A single row may have any stride.
Cublas::Descriptors::Layout::Layout(const View& view, int64_t count, int64_t step)
    : handle(own(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type_of(view.dtype), view.cols,
                 view.rows, std::max(view.stride, view.cols))),
      rows(view.rows) {
  if (count == 1) return;
  set(cublasLtMatrixLayoutSetAttribute, handle.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(count));
  set(cublasLtMatrixLayoutSetAttribute, handle.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step);
}

// cᵀ = bᵀ · aᵀ, so cuBLASLt's A is our b and its B is our a. Sums are in f32.
Cublas::Descriptors::Descriptors(const kernel::Matmul& call, bool tf32)
    : operation_(own(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, arithmetic_of(call.a.dtype, tf32),
                     CUDA_R_32F)),
      a_(call.a, call.batch.count, call.batch.a_step),
      b_(call.b, call.batch.count, call.batch.b_step),
      c_(call.c, call.batch.count, call.batch.c_step) {
  const auto with = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, operation_.get(), attribute, value);
  };
  with(CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  with(CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (call.bias.present()) with(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
}

void Cublas::Descriptors::fit(const kernel::Matmul& call) {
  for (const auto& [layout, rows] : {std::pair{&a_, call.a.rows}, {&b_, call.b.rows}, {&c_, call.c.rows}}) {
    if (std::exchange(layout->rows, rows) != rows)
      set(cublasLtMatrixLayoutSetAttribute, layout->handle.get(), CUBLASLT_MATRIX_LAYOUT_COLS,
          static_cast<uint64_t>(rows));
  }
  if (call.bias.present())
    set(cublasLtMatmulDescSetAttribute, operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.data);
}

Cublas::Cublas(Device& device, int64_t workspace_bytes)
    : workspace_(device.allocate(Memory::device, DType::u8, workspace_bytes, "cuBLASLt's workspace")),
      handle_(own(cublasLtCreate, cublasLtDestroy)) {}

std::vector<Cublas::Algorithm> Cublas::propose(Descriptors& descriptors, const kernel::Matmul& call,
                                               Depth depth) {
  const auto preference = own(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto with = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference.get(), attribute, value);
  };
  with(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_.view().bytes()));
  // A split depth may be added up in c only if that rounds no partial sum.
  const uint32_t schemes = uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE} |
                           (call.c.dtype == DType::f32 ? uint32_t{CUBLASLT_REDUCTION_SCHEME_INPLACE} : 0);
  with(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       depth == Depth::any ? schemes : uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.b, call.batch.b_step));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.a, call.batch.a_step));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call.c, call.batch.c_step));
  with(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call.c, call.batch.c_step));

  descriptors.fit(call);
  const auto& [operation, a, b, c] = descriptors;
  std::array<cublasLtMatmulHeuristicResult_t, 3> results{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation.get(), b.handle.get(), a.handle.get(), c.handle.get(), c.handle.get(),
      preference.get(), results.size(), results.data(), &found);
  if (is_refusal(status)) return {};
  check(status, "choose an algorithm");
  std::vector<Algorithm> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(found)) {
    if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(result.algo);
  }
  return algorithms;
}

bool Cublas::accepts(Descriptors& descriptors, const kernel::Matmul& call, const Algorithm& algorithm) {
  descriptors.fit(call);
  const auto& [operation, a, b, c] = descriptors;
  cublasLtMatmulHeuristicResult_t needs{};
  const cublasStatus_t status =
      cublasLtMatmulAlgoCheck(handle_.get(), operation.get(), b.handle.get(), a.handle.get(), c.handle.get(),
                              c.handle.get(), &algorithm, &needs);
  if (is_refusal(status)) return false;
  check(status, "check an algorithm");
  return std::cmp_less_equal(needs.workspaceSize, workspace_.view().bytes());
}

bool Cublas::multiply(cudaStream_t stream, Descriptors& descriptors, const kernel::Matmul& call,
                      const Algorithm& algorithm) {
  descriptors.fit(call);
  const auto& [operation, a, b, c] = descriptors;
  const View workspace = workspace_.view();
  const float beta = call.accumulate ? 1 : 0;
  const cublasStatus_t status =
      cublasLtMatmul(handle_.get(), operation.get(), &call.scale, call.b.data, b.handle.get(), call.a.data,
                     a.handle.get(), &beta, call.c.data, c.handle.get(), call.c.data, c.handle.get(),
                     &algorithm, workspace.data, workspace.bytes(), stream);
  if (is_refusal(status)) return false;
  check(status, "multiply matrices");
  return true;
}

}  // namespace troupe::cuda
