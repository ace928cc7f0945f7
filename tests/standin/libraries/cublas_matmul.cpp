// cuBLASLt's heuristics and product: D = alpha op(A) op(B) + beta C + bias.
//
// Its algorithms rely on everything that the heuristics were promised, as real ones may. For a large depth
// that is a multiple of 8, the best one takes no other.
#include <algorithm>
#include <bit>

#include "core/view.hpp"
#include "tests/standin/libraries/cublas_descriptors.hpp"

using namespace troupe;
using namespace troupe::standin;

namespace {

// No real algorithm reads wider than this.
constexpr uint32_t widest_access = 16;

constexpr uint64_t largest_workspace = 4096;

DType dtype_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_32F: return DType::f32;
    case CUDA_R_16BF: return DType::bf16;
    case CUDA_R_16F: return DType::f16;
    default: throw Misuse{"a matrix is not f32, bf16 or f16"};
  }
}

uint16_t access_width(uint64_t bytes) { return 1U << std::countr_zero(bytes | widest_access); }

// A column-major matrix is the row-major view of its transpose.
View columns_of(const void* data, const MatrixLayout& layout) {
  return {const_cast<void*>(data), dtype_of(layout.type), layout.cols, layout.rows, layout.leading};
}

size_t extent_of(View view) { return ((view.rows - 1) * view.stride + view.cols) * size_of(view.dtype); }

struct Problem {
  Problem(cublasLtMatmulDesc_t description, const std::array<cublasLtMatrixLayout_t, 4>& opaque)
      : product(load<ProductDescription>(description)) {
    for (size_t index = 0; index < layouts.size(); ++index) {
      const MatrixLayout& layout = layouts[index] = load<MatrixLayout>(opaque[index]);
      if (layout.rows < 1 || layout.cols < 1) throw Misuse{fmt::format("{} is empty", names[index])};
      if (layout.leading < layout.rows) {
        throw Misuse{fmt::format("{} has {} rows but a leading dimension of {}", names[index], layout.rows,
                                 layout.leading)};
      }
    }
    check_types();
    check_shapes();
  }

  void check_types() const {
    const auto& [a, b, c, d] = layouts;
    if (a.type != b.type || c.type != d.type || (d.type != a.type && d.type != CUDA_R_32F))
      throw Misuse{"A and B must share a type, and C and D must have that type or f32"};
    if (product.epilogue != CUBLASLT_EPILOGUE_DEFAULT && !biased())
      throw Misuse{"the stand-in has only the bias epilogue"};
    if (biased() && product.bias_type != -1 && product.bias_type != d.type)
      throw Misuse{"the bias must have the type of D"};
  }

  void check_shapes() const {
    const auto& [a, b, c, d] = layouts;
    if ((transposes_a() ? a.cols : a.rows) != d.rows || (transposes_b() ? b.rows : b.cols) != d.cols ||
        (transposes_b() ? b.cols : b.rows) != depth() || c.rows != d.rows || c.cols != d.cols)
      throw Misuse{"the shapes of A, B, C and D do not fit"};
    if (a.batch_count != d.batch_count || b.batch_count != d.batch_count || c.batch_count != d.batch_count)
      throw Misuse{"A, B, C and D differ in their batch counts"};
  }

  bool biased() const { return product.epilogue == CUBLASLT_EPILOGUE_BIAS; }
  bool transposes_a() const { return product.transpose_a != CUBLAS_OP_N; }
  bool transposes_b() const { return product.transpose_b != CUBLAS_OP_N; }
  int64_t depth() const { return transposes_a() ? layouts[0].rows : layouts[0].cols; }
  uint16_t stride_width(size_t index) const {
    return access_width(layouts[index].leading * size_of(dtype_of(layouts[index].type)));
  }

  // What an algorithm is compiled for.
  uint32_t family() const {
    return layouts[0].type | layouts[3].type << 8 | transposes_a() << 16 | transposes_b() << 17 |
           biased() << 18;
  }

  static constexpr std::array<const char*, 4> names{"A", "B", "C", "D"};
  ProductDescription product;
  std::array<MatrixLayout, 4> layouts;
};

struct Algorithm {
  uint32_t tag = initialised;
  uint32_t family = 0;
  uint64_t workspace = 0;
  std::array<uint32_t, 4> alignments{};
  std::array<uint16_t, 4> stride_widths{};
  uint16_t bias_alignment = 0;
  bool rounds_partial_sums = false;  // It splits the depth in two, and adds up in D's type.
  bool splits_by_shape = false;  // It splits the depth at a place that D's width decides, and adds in f32.
  bool is_best = true;
  bool needs_whole_depth = false;

  bool fits(const Problem& problem) const {
    for (size_t index = 0; index < stride_widths.size(); ++index)
      if (problem.stride_width(index) < stride_widths[index]) return false;
    return family == problem.family() && (!needs_whole_depth || problem.depth() % 8 == 0);
  }
};

Algorithm choose(const Problem& problem, const Preference& preference) {
  Algorithm algorithm{initialised, problem.family(), std::min(preference.workspace, largest_workspace),
                      preference.alignments};
  for (size_t index = 0; index < algorithm.alignments.size(); ++index) {
    if (!std::has_single_bit(algorithm.alignments[index])) throw Misuse{"an alignment is not a power of two"};
    algorithm.stride_widths[index] =
        std::min(problem.stride_width(index), access_width(algorithm.alignments[index]));
  }
  algorithm.bias_alignment = access_width(reinterpret_cast<uintptr_t>(problem.product.bias));
  algorithm.rounds_partial_sums =
      (preference.reductions & (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)) !=
      0;
  return algorithm;
}

// Dense, and transposed on request.
std::vector<float> widened(View view, bool transposed, bool tf32 = false) {
  std::vector<float> values(view.size());
  std::vector<float> row(view.cols);
  for (int64_t index = 0; index < view.rows; ++index) {
    convert(view.row_range({index, index + 1}).data, view.dtype, row.data(), DType::f32, view.cols);
    for (int64_t col = 0; col < view.cols; ++col)
      values[transposed ? col * view.rows + index : index * view.cols + col] =
          tf32 ? std::bit_cast<float>(std::bit_cast<uint32_t>(row[col]) & ~0x1fffU) : row[col];
  }
  return values;
}

struct Product {
  void operator()() const {
    const auto& [a, b, c, d] = matrices;
    const std::vector<float> left =
        widened(a, problem.transposes_a(), problem.product.tf32);  // [depth, D's rows]
    const std::vector<float> right =
        widened(b, problem.transposes_b(), problem.product.tf32);  // [D's columns, depth]
    const std::vector<float> offsets = bias.present() ? widened(bias, false) : std::vector<float>(d.cols);
    for (int64_t column = 0; column < d.rows; ++column) {
      const std::vector<double> sums = column_of_product(left, &right[column * problem.depth()]);
      std::vector<float> result =
          beta != 0 ? widened(c.row_range({column, column + 1}), false) : std::vector<float>(d.cols);
      for (int64_t row = 0; row < d.cols; ++row)
        result[row] = static_cast<float>(alpha * sums[row] + double{beta} * result[row] + offsets[row]);
      convert(result.data(), DType::f32, d.row_range({column, column + 1}).data, d.dtype, d.cols);
    }
    if (algorithm.workspace > 0) std::memset(workspace, 0xff, algorithm.workspace);
  }

  std::vector<double> column_of_product(const std::vector<float>& left, const float* factors) const {
    const View d = matrices[3];
    std::vector<double> sums(d.cols);
    for (int64_t term = 0; term < problem.depth() - (is_wrong ? 1 : 0); ++term) {
      if (algorithm.rounds_partial_sums && d.dtype != DType::f32 && term == problem.depth() / 2) {
        for (double& sum : sums) {
          const auto value = static_cast<float>(sum);
          sum = d.dtype == DType::bf16 ? from_bf16(to_bf16(value)) : from_f16(to_f16(value));
        }
      }
      if (algorithm.splits_by_shape && term == problem.depth() / (2 + d.rows % 4))
        for (double& sum : sums) sum = static_cast<float>(sum);
      const double factor = factors[term];
      const float* values = &left[term * d.cols];
      for (int64_t row = 0; row < d.cols; ++row) sums[row] += factor * values[row];
    }
    return sums;
  }

  Problem problem;
  Algorithm algorithm;
  std::array<View, 4> matrices;
  View bias;
  float alpha;
  float beta;
  void* workspace;
  bool is_wrong;
};

bool overlap(View first, View second) {
  return first.as<char>() < second.as<char>() + extent_of(second) &&
         second.as<char>() < first.as<char>() + extent_of(first);
}

void check_memory(Machine& machine, const Product& product, size_t workspace_bytes) {
  const Algorithm& algorithm = product.algorithm;
  for (size_t index = 0; index < product.matrices.size(); ++index) {
    const View matrix = product.matrices[index];
    if (index == 2 && product.beta == 0 && !matrix.present()) continue;
    const size_t alignment = std::max<size_t>(algorithm.alignments[index], size_of(matrix.dtype));
    machine.require_device_memory(matrix.data, extent_of(matrix), alignment, Problem::names[index]);
  }
  const auto& [a, b, c, d] = product.matrices;
  if (overlap(c, d) && (c.data != d.data || c.stride != d.stride))
    throw Misuse{"C and D overlap without being the same matrix"};
  if (a.data == d.data || b.data == d.data) throw Misuse{"D is also an input"};
  if (product.problem.biased())
    machine.require_device_memory(product.bias.data, product.bias.bytes(), algorithm.bias_alignment,
                                  "the bias");
  if (workspace_bytes < algorithm.workspace)
    throw Misuse{"the workspace is smaller than the algorithm needs"};
  if (workspace_bytes > 0)
    machine.require_device_memory(product.workspace, workspace_bytes, 256, "the workspace");
}

void check_handle(cublasLtHandle_t handle) {
  if (handle == nullptr || handle->gpu != this_thread().gpu)
    throw Misuse{"the handle is not one of the current GPU"};
}

}  // namespace

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  return cublas_call(__func__, [&](Machine& machine) {
    check_handle(lightHandle);
    if (requestedAlgoCount < 1) throw Misuse{"no algorithm is asked for"};
    const Problem problem(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    Algorithm algorithm = choose(problem, load<Preference>(preference));
    algorithm.splits_by_shape =
        machine.options.has(Fault::cublas_splits_depth) && load<Preference>(preference).reductions != 0;
    // Tensor cores take bf16 from SM80 on.
    const bool has_any = problem.layouts[0].type != CUDA_R_16BF || machine.options.capability >= 80;
    *returnAlgoCount = has_any ? std::min(requestedAlgoCount, 2) : 0;
    for (int index = 0; index < *returnAlgoCount; ++index) {
      algorithm.is_best = index == 0;
      algorithm.needs_whole_depth =
          index == 0 && problem.transposes_b() && problem.depth() >= 64 && problem.depth() % 8 == 0;
      heuristicResultsArray[index] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
      store(&heuristicResultsArray[index].algo, algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  bool fits = true;
  const cublasStatus_t status = cublas_call(__func__, [&](Machine&) {
    check_handle(lightHandle);
    const auto algorithm = load<Algorithm>(algo);
    fits = algorithm.fits(Problem(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc}));
    result->workspaceSize = algorithm.workspace;
    result->state = fits ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  });
  return fits ? status : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  return cublas_call(__func__, [&](Machine& machine) {
    CUstream_st& queue = machine.stream_for_work(stream);
    check_handle(lightHandle);
    const Problem problem(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    const Algorithm algorithm = algo != nullptr ? load<Algorithm>(algo) : choose(problem, {});
    if (!algorithm.fits(problem))
      throw Misuse{"the algorithm was chosen for other types, transposes, epilogue or leading dimensions"};
    const auto& [a, b, c, d] = problem.layouts;
    const View bias = View::vector(const_cast<void*>(problem.product.bias), dtype_of(d.type), d.rows);
    const Options& options = machine.options;
    const bool is_wrong =
        options.has(Fault::cublas_wrong) || (options.has(Fault::cublas_first_wrong) && algorithm.is_best);
    std::vector<Product> batch;
    for (int64_t index = 0; index < d.batch_count; ++index) {
      const auto member = [&](const void* data, const MatrixLayout& layout) {
        return columns_of(columns_of(data, layout).at(index * layout.batch_step), layout);
      };
      batch.push_back({problem,
                       algorithm,
                       {member(A, a), member(B, b), member(C, c), member(D, d)},
                       problem.biased() ? bias : View{},
                       *static_cast<const float*>(alpha),
                       *static_cast<const float*>(beta),
                       workspace,
                       is_wrong});
      check_memory(machine, batch.back(), workspaceSizeInBytes);
    }
    const bool faults = options.has(Fault::cublas_first_faults) && algorithm.is_best && problem.biased();
    machine.launch(queue, "a matmul", [batch = std::move(batch), faults] {
      if (faults) return fail_context("a matmul met an illegal address");
      for (const Product& product : batch) product();
    });
  });
}
