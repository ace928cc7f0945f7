// What the stand-in keeps inside cuBLASLt's opaque structs, which callers may copy or put on their stacks.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstring>

#include "tests/standin/libraries/runtime_call.hpp"

namespace troupe::standin {

// Tells a struct that was set up from one that never was, or was destroyed.
constexpr uint32_t initialised = 0x7e57ab1e;

// Column-major.
struct MatrixLayout {
  uint32_t tag = initialised;
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t leading = 0;
  int32_t batch_count = 1;
  int64_t batch_step = 0;
};

struct ProductDescription {
  uint32_t tag = initialised;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int32_t bias_type = -1;
  const void* bias = nullptr;
  bool tf32 = false;
};

struct Preference {
  uint32_t tag = initialised;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint64_t workspace = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // Of A, B, C and D.
};

template <class Contents, class Opaque>
void store(Opaque* opaque, const Contents& contents) {
  static_assert(sizeof(Contents) <= sizeof(Opaque));
  std::memcpy(opaque->data, &contents, sizeof contents);
}

template <class Contents, class Opaque>
Contents load(const Opaque* opaque) {
  Contents contents;
  if (opaque != nullptr) std::memcpy(static_cast<void*>(&contents), opaque->data, sizeof contents);
  if (opaque == nullptr || contents.tag != initialised) throw Misuse{"a descriptor has not been set up"};
  return contents;
}

// `body` gets the machine, which is locked.
template <class Body>
cublasStatus_t cublas_call(const char* name, Body body) {
  const cudaError_t earlier = this_thread().last_error;
  const cudaError_t status = runtime_call(name, [&](Machine& machine, Machine::Lock&) {
    body(machine);
    return cudaSuccess;
  });
  this_thread().last_error = earlier;
  if (status == cudaSuccess) return CUBLAS_STATUS_SUCCESS;
  return status == context_error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_NOT_INITIALIZED;
}

}  // namespace troupe::standin

struct cublasLtContext {
  int gpu = 0;
};
