// What each kernel means, as plain loops. Every floating-point operand is f64 here, and no result is rounded.
#pragma once

#include "kernels/kernels.hpp"

namespace troupe::test::reference {

inline double& at(const View& view, int64_t row, int64_t col = 0) { return view.row<double>(row)[col]; }
inline int64_t index_at(const View& view, int64_t row) { return *view.row<int32_t>(row); }

// Notes the index if it is the first that is out of range, and returns one that no part has in its place.
int64_t checked_index_at(const View& view, int64_t row, const kernel::IndexCheck& check);

// 0, or 1 / (1 - rate).
double dropout_factor(const kernel::Noise& noise, int64_t row, int64_t head, int64_t coordinate);

void run(const kernel::Matmul& call);
void run(const kernel::ColumnSum& call);
void run(const kernel::FlagNonFinite& call);
void run(const kernel::Add& call);
void run(const kernel::Copy& call);
void run(const kernel::GatherRows& call);
void run(const kernel::ScatterRows& call);
void run(const kernel::RmsNorm& call, DType dtype);  // Rounds the sum to that type, as it is read again.
void run(const kernel::RmsNormBackward& call);
void run(const kernel::RopeAngles& call);
void run(const kernel::Rope& call);
void run(const kernel::Gate& call);
void run(const kernel::GateBackward& call);
void run(const kernel::LayerNorm& call, DType dtype);
void run(const kernel::LayerNormBackward& call);
void run(const kernel::Activate& call);
void run(const kernel::ActivateBackward& call);
void run(const kernel::Blend& call);
void run(const kernel::Attention& call);
void run(const kernel::AttentionBackward& call);
void run(const kernel::LogitStatistics& call);
void run(const kernel::CrossEntropy& call);
void run(const kernel::CountPredictions& call);
void run(const kernel::Scale& call);
void run(const kernel::RowDot& call);
void run(const kernel::SplitRmsNorm& call);
void run(const kernel::SplitRmsNormBackward& call);
void run(const kernel::Route& call);
void run(const kernel::RouteBackward& call);
void run(const kernel::TallyRoutes& call);
void run(const kernel::SortRoutes& call);
void run(const kernel::GroupedMatmul& call);
void run(const kernel::GroupedWeightGradient& call);
void run(const kernel::GroupedColumnSum& call);
void run(const kernel::ExpertGate& call);
void run(const kernel::ExpertGateBackward& call);
void run(const kernel::SumSlots& call);
void run(const kernel::CausalConvolution& call);
void run(const kernel::CausalConvolutionBackward& call);
void run(const kernel::DeltaRule& call);
void run(const kernel::DeltaRuleBackward& call);
void run(const kernel::PoolRows& call);
void run(const kernel::PoolRowsBackward& call);
void run(const kernel::ValueLoss& call);
void run(const kernel::TallyValues& call);
void run(const kernel::TargetScores& call);
void run(const kernel::SumTargets& call);
void run(const kernel::PreferenceLoss& call);
void run(const kernel::PolicyLoss& call);
void run(const kernel::FillCache& call);
void run(const kernel::CachedAttention& call);
void run(const kernel::ConvolutionSteps& call);
void run(const kernel::DeltaSteps& call);
void run(const kernel::SampleTokens& call);
void run(const kernel::RmsProp& call);
void run(const kernel::SumOfSquares& call);
void run(const kernel::PrepareUpdate& call);
void run(const kernel::AdamW& call);
void run(const kernel::Sgd& call);
// These two do round: the first always, and the second if that type is bf16 and there are no working weights.
void run(const kernel::RoundedAdd& call);
void run(const kernel::LeanUpdate& call, DType dtype);

}  // namespace troupe::test::reference
