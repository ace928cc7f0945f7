// Each kernel's part of has_work() and of size_of_work(), and the checks that they share.
#pragma once

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/trace.hpp"
#include "kernels/kernels.hpp"

namespace troupe::kernel {

inline bool is_float(const View& view) {
  return view.dtype == DType::f32 || view.dtype == DType::bf16 || view.dtype == DType::f16;
}

inline bool is_matrix(const View& view, int64_t rows, int64_t cols, DType dtype) {
  return view.rows == rows && view.cols == cols && view.dtype == dtype;
}

template <class... Others>
bool alike(const View& first, const Others&... others) {
  return is_float(first) && (is_matrix(others, first.rows, first.cols, first.dtype) && ...);
}

inline bool is_float_row(const View& view, int64_t cols) {
  return is_float(view) && view.rows == 1 && view.cols == cols;
}

inline bool is_index_list(const View& view, int64_t count) {
  return is_matrix(view, count, 1, DType::i32) && count <= INT32_MAX;
}

inline bool suits(const Noise& noise, int64_t tokens) {
  return noise.rate == 0 || (noise.rate > 0 && noise.rate < 1 && is_index_list(noise.keys, tokens));
}

// The first operand gives the shape. One that is both read and written is listed twice.
template <class... Views>
WorkSize moving(const View& first, const Views&... others) {
  return {fmt::format("{} x {} {}", first.rows, first.cols, name_of(first.dtype)), 0,
          (first.bytes() + ... + others.bytes())};
}

bool works(const Matmul& call);
bool works(const PackedMatmul& call);
bool works(const ColumnSum& call);
bool works(const FlagNonFinite& call);
bool works(const Add& call);
bool works(const Copy& call);
bool works(const GatherRows& call);
bool works(const ScatterRows& call);
bool works(const RmsNorm& call);
bool works(const RmsNormBackward& call);
bool works(const LayerNorm& call);
bool works(const LayerNormBackward& call);
bool works(const Activate& call);
bool works(const ActivateBackward& call);
bool works(const Blend& call);
bool works(const RopeAngles& call);
bool works(const Rope& call);
bool works(const Gate& call);
bool works(const GateBackward& call);
bool works(const Attention& call);
bool works(const AttentionBackward& call);
bool works(const LogitStatistics& call);
bool works(const CrossEntropy& call);
bool works(const CountPredictions& call);
bool works(const SumOfSquares& call);
bool works(const PrepareUpdate& call);
bool works(const AdamW& call);
bool works(const Sgd& call);
bool works(const RoundedAdd& call);
bool works(const LeanUpdate& call);
bool works(const Scale& call);
bool works(const RowDot& call);
bool works(const SplitRmsNorm& call);
bool works(const SplitRmsNormBackward& call);
bool works(const Route& call);
bool works(const RouteBackward& call);
bool works(const TallyRoutes& call);
bool works(const SortRoutes& call);
bool works(const GroupedMatmul& call);
bool works(const GroupedWeightGradient& call);
bool works(const GroupedColumnSum& call);
bool works(const ExpertGate& call);
bool works(const ExpertGateBackward& call);
bool works(const SumSlots& call);
bool works(const CausalConvolution& call);
bool works(const CausalConvolutionBackward& call);
bool works(const DeltaRule& call);
bool works(const DeltaRuleBackward& call);
bool works(const PoolRows& call);
bool works(const PoolRowsBackward& call);
bool works(const ValueLoss& call);
bool works(const TallyValues& call);
bool works(const TargetScores& call);
bool works(const SumTargets& call);
bool works(const PreferenceLoss& call);
bool works(const PolicyLoss& call);
bool works(const FillCache& call);
bool works(const CachedAttention& call);
bool works(const ConvolutionSteps& call);
bool works(const DeltaSteps& call);
bool works(const SampleTokens& call);
bool works(const RmsProp& call);

WorkSize size_of(const Matmul& call);
WorkSize size_of(const PackedMatmul& call);
WorkSize size_of(const ColumnSum& call);
WorkSize size_of(const FlagNonFinite& call);
WorkSize size_of(const Add& call);
WorkSize size_of(const Copy& call);
WorkSize size_of(const GatherRows& call);
WorkSize size_of(const ScatterRows& call);
WorkSize size_of(const RmsNorm& call);
WorkSize size_of(const RmsNormBackward& call);
WorkSize size_of(const LayerNorm& call);
WorkSize size_of(const LayerNormBackward& call);
WorkSize size_of(const Activate& call);
WorkSize size_of(const ActivateBackward& call);
WorkSize size_of(const Blend& call);
WorkSize size_of(const RopeAngles& call);
WorkSize size_of(const Rope& call);
WorkSize size_of(const Gate& call);
WorkSize size_of(const GateBackward& call);
WorkSize size_of(const Attention& call);
WorkSize size_of(const AttentionBackward& call);
WorkSize size_of(const LogitStatistics& call);
WorkSize size_of(const CrossEntropy& call);
WorkSize size_of(const CountPredictions& call);
WorkSize size_of(const SumOfSquares& call);
WorkSize size_of(const PrepareUpdate& call);
WorkSize size_of(const AdamW& call);
WorkSize size_of(const Sgd& call);
WorkSize size_of(const RoundedAdd& call);
WorkSize size_of(const LeanUpdate& call);
WorkSize size_of(const Scale& call);
WorkSize size_of(const RowDot& call);
WorkSize size_of(const SplitRmsNorm& call);
WorkSize size_of(const SplitRmsNormBackward& call);
WorkSize size_of(const Route& call);
WorkSize size_of(const RouteBackward& call);
WorkSize size_of(const TallyRoutes& call);
WorkSize size_of(const SortRoutes& call);
WorkSize size_of(const GroupedMatmul& call);
WorkSize size_of(const GroupedWeightGradient& call);
WorkSize size_of(const GroupedColumnSum& call);
WorkSize size_of(const ExpertGate& call);
WorkSize size_of(const ExpertGateBackward& call);
WorkSize size_of(const SumSlots& call);
WorkSize size_of(const CausalConvolution& call);
WorkSize size_of(const CausalConvolutionBackward& call);
WorkSize size_of(const DeltaRule& call);
WorkSize size_of(const DeltaRuleBackward& call);
WorkSize size_of(const PoolRows& call);
WorkSize size_of(const PoolRowsBackward& call);
WorkSize size_of(const ValueLoss& call);
WorkSize size_of(const TallyValues& call);
WorkSize size_of(const TargetScores& call);
WorkSize size_of(const SumTargets& call);
WorkSize size_of(const PreferenceLoss& call);
WorkSize size_of(const PolicyLoss& call);
WorkSize size_of(const FillCache& call);
WorkSize size_of(const CachedAttention& call);
WorkSize size_of(const ConvolutionSteps& call);
WorkSize size_of(const DeltaSteps& call);
WorkSize size_of(const SampleTokens& call);
WorkSize size_of(const RmsProp& call);

}  // namespace troupe::kernel
