// cuBLASLt's calls that make handles and descriptors, and set their attributes.
#include "tests/standin/libraries/cublas_descriptors.hpp"

using namespace troupe::standin;

namespace {

template <class Value>
void assign(Value& field, const void* data, size_t bytes) {
  if (bytes != sizeof(Value))
    throw Misuse{fmt::format("the attribute has {} bytes, but {} are given", sizeof(Value), bytes)};
  std::memcpy(&field, data, bytes);
}

// For attributes of which the stand-in has one value.
void require_value(int32_t only, const void* data, size_t bytes, std::string_view what) {
  int32_t value = 0;
  assign(value, data, bytes);
  if (value != only) throw Misuse{fmt::format("the stand-in has only {}", what)};
}

Misuse unknown_attribute(int attribute) {
  return {fmt::format("the stand-in lacks attribute {}", attribute)};
}

template <class Opaque, class Initialise>
cublasStatus_t create(Opaque** result, Initialise initialise) {
  cublas_call("making a descriptor", [](Machine& machine) { ++machine.counts.descriptors; });
  auto opaque = std::make_unique<Opaque>();
  const cublasStatus_t status = initialise(opaque.get());
  if (status == CUBLAS_STATUS_SUCCESS) *result = opaque.release();
  return status;
}

template <class Object>
cublasStatus_t destroy(Object* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    default: return "CUBLAS_STATUS_NOT_INITIALIZED";
  }
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_EXECUTION_FAILED ? cudaGetErrorString(context_error)
                                                  : cublasLtGetStatusName(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return cublas_call(__func__, [&](Machine&) {
    if (!this_thread().gpu_chosen) throw Misuse{"this thread has not called cudaSetDevice"};
    *lightHandle = new cublasLtContext{this_thread().gpu};
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy(lightHandle); }

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  store(matLayout,
        MatrixLayout{initialised, type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return create(matLayout,
                [&](auto* layout) { return cublasLtMatrixLayoutInit(layout, type, rows, cols, ld); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) { return destroy(matLayout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void* buf,
                                                size_t sizeInBytes) {
  return cublas_call(__func__, [&](Machine&) {
    auto layout = load<MatrixLayout>(matLayout);
    switch (attr) {
      case CUBLASLT_MATRIX_LAYOUT_TYPE: assign(layout.type, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_ROWS: assign(layout.rows, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_COLS: assign(layout.cols, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_LD: assign(layout.leading, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: assign(layout.batch_count, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: assign(layout.batch_step, buf, sizeInBytes); break;
      case CUBLASLT_MATRIX_LAYOUT_ORDER:
        require_value(CUBLASLT_ORDER_COL, buf, sizeInBytes, "column-major order");
        break;
      default: throw unknown_attribute(attr);
    }
    store(matLayout, layout);
  });
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t /*size*/,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return cublas_call(__func__, [&](Machine&) {
    const bool tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    if ((computeType != CUBLAS_COMPUTE_32F && !tf32) || scaleType != CUDA_R_32F)
      throw Misuse{"the arithmetic or the scales are not f32"};
    store(matmulDesc, ProductDescription{.tf32 = tf32});
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return create(matmulDesc, [&](auto* description) {
    return cublasLtMatmulDescInit(description, computeType, scaleType);
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) { return destroy(matmulDesc); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return cublas_call(__func__, [&](Machine&) {
    auto product = load<ProductDescription>(matmulDesc);
    switch (attr) {
      case CUBLASLT_MATMUL_DESC_TRANSA: assign(product.transpose_a, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_DESC_TRANSB: assign(product.transpose_b, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_DESC_EPILOGUE: assign(product.epilogue, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: assign(product.bias, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: assign(product.bias_type, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_DESC_POINTER_MODE:
        require_value(CUBLASLT_POINTER_MODE_HOST, buf, sizeInBytes, "scales on the host");
        break;
      default: throw unknown_attribute(attr);
    }
    store(matmulDesc, product);
  });
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t /*size*/) {
  store(pref, Preference{});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return create(pref, cublasLtMatmulPreferenceInit);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) { return destroy(pref); }

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return cublas_call(__func__, [&](Machine&) {
    auto preference = load<Preference>(pref);
    switch (attr) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: assign(preference.workspace, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: assign(preference.reductions, buf, sizeInBytes); break;
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf, sizeInBytes);
        break;
      default: throw unknown_attribute(attr);
    }
    store(pref, preference);
  });
}
