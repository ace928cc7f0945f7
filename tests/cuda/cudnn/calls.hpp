// Attention calls with the layouts that the models give them, for tests that touch no operand.
#pragma once

#include "kernels/cuda/cudnn/call.hpp"

namespace troupe::test {

constexpr int ampere = 80;
constexpr int ada = 89;
constexpr int hopper = 90;

// Which of query, key and value are column ranges of one matrix. Their gradients are laid out alike.
enum class Merged { all, value_only, none };

struct Heads {
  int64_t query = 14;
  int64_t key_value = 2;
  int64_t size = 64;
  Merged merged = Merged::all;
  DType dtype = DType::bf16;
  bool causal = true;
};

// Every matrix starts at one aligned address.
inline kernel::AttentionBackward backward_call(const Heads& heads, const cuda::cudnn::Extent& extent) {
  alignas(256) static constexpr std::array<std::byte, 1 << 16> row{};
  const auto matrix = [&](DType dtype, int64_t rows, int64_t cols) {
    return View::matrix(const_cast<std::byte*>(row.data()), dtype, rows, cols);
  };
  const int64_t query_cols = heads.query * heads.size;
  const int64_t key_cols = heads.key_value * heads.size;
  const View projected = matrix(heads.dtype, extent.tokens, query_cols + 2 * key_cols);
  const auto part = [&](bool merged, int64_t start, int64_t cols) {
    return merged ? projected.col_range({start, start + cols}) : matrix(heads.dtype, extent.tokens, cols);
  };
  const View query = part(heads.merged == Merged::all, 0, query_cols);
  const View key = part(heads.merged == Merged::all, query_cols, key_cols);
  const View value = part(heads.merged != Merged::none, query_cols + key_cols, key_cols);
  const View output = matrix(heads.dtype, extent.tokens, query_cols);
  const View log_sum = matrix(DType::f32, extent.tokens, heads.query);
  const kernel::AttentionPattern pattern{.offsets = matrix(DType::i32, extent.documents + 1, 1),
                                         .head_size = heads.size,
                                         .group_size = heads.query / heads.key_value,
                                         .causal = heads.causal,
                                         .longest = extent.longest};
  return {{pattern, query, key, value, output, log_sum}, output, query, key, value, log_sum};
}

}  // namespace troupe::test
