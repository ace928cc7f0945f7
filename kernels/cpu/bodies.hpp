// One body for each kernel. A body runs on a stream's thread and returns when its work is done. It takes a
// call that has work and whose operands fit together.
#pragma once

#include "core/cpu/thread_pool.hpp"
#include "kernels/kernels.hpp"

namespace troupe::cpu {

void run(ThreadPool& pool, const kernel::Matmul& call);
void run(ThreadPool& pool, const kernel::PackedMatmul& call);
void run(ThreadPool& pool, const kernel::ColumnSum& call);
void run(ThreadPool& pool, const kernel::FlagNonFinite& call);
void run(ThreadPool& pool, const kernel::Add& call);
void run(ThreadPool& pool, const kernel::Copy& call);
void run(ThreadPool& pool, const kernel::GatherRows& call);
void run(ThreadPool& pool, const kernel::ScatterRows& call);
void run(ThreadPool& pool, const kernel::RmsNorm& call);
void run(ThreadPool& pool, const kernel::RmsNormBackward& call);
void run(ThreadPool& pool, const kernel::RopeAngles& call);
void run(ThreadPool& pool, const kernel::Rope& call);
void run(ThreadPool& pool, const kernel::Gate& call);
void run(ThreadPool& pool, const kernel::GateBackward& call);
void run(ThreadPool& pool, const kernel::LayerNorm& call);
void run(ThreadPool& pool, const kernel::LayerNormBackward& call);
void run(ThreadPool& pool, const kernel::Activate& call);
void run(ThreadPool& pool, const kernel::ActivateBackward& call);
void run(ThreadPool& pool, const kernel::Blend& call);
void run(ThreadPool& pool, const kernel::Attention& call);
void run(ThreadPool& pool, const kernel::AttentionBackward& call);
void run(ThreadPool& pool, const kernel::LogitStatistics& call);
void run(ThreadPool& pool, const kernel::CrossEntropy& call);
void run(ThreadPool& pool, const kernel::CountPredictions& call);
void run(ThreadPool& pool, const kernel::Scale& call);
void run(ThreadPool& pool, const kernel::RowDot& call);
void run(ThreadPool& pool, const kernel::SplitRmsNorm& call);
void run(ThreadPool& pool, const kernel::SplitRmsNormBackward& call);
void run(ThreadPool& pool, const kernel::Route& call);
void run(ThreadPool& pool, const kernel::RouteBackward& call);
void run(ThreadPool& pool, const kernel::TallyRoutes& call);
void run(ThreadPool& pool, const kernel::SortRoutes& call);
void run(ThreadPool& pool, const kernel::GroupedMatmul& call);
void run(ThreadPool& pool, const kernel::GroupedWeightGradient& call);
void run(ThreadPool& pool, const kernel::GroupedColumnSum& call);
void run(ThreadPool& pool, const kernel::ExpertGate& call);
void run(ThreadPool& pool, const kernel::ExpertGateBackward& call);
void run(ThreadPool& pool, const kernel::SumSlots& call);
void run(ThreadPool& pool, const kernel::CausalConvolution& call);
void run(ThreadPool& pool, const kernel::CausalConvolutionBackward& call);
void run(ThreadPool& pool, const kernel::DeltaRule& call);
void run(ThreadPool& pool, const kernel::DeltaRuleBackward& call);
void run(ThreadPool& pool, const kernel::PoolRows& call);
void run(ThreadPool& pool, const kernel::PoolRowsBackward& call);
void run(ThreadPool& pool, const kernel::ValueLoss& call);
void run(ThreadPool& pool, const kernel::TallyValues& call);
void run(ThreadPool& pool, const kernel::TargetScores& call);
void run(ThreadPool& pool, const kernel::SumTargets& call);
void run(ThreadPool& pool, const kernel::PreferenceLoss& call);
void run(ThreadPool& pool, const kernel::PolicyLoss& call);
void run(ThreadPool& pool, const kernel::FillCache& call);
void run(ThreadPool& pool, const kernel::CachedAttention& call);
void run(ThreadPool& pool, const kernel::ConvolutionSteps& call);
void run(ThreadPool& pool, const kernel::DeltaSteps& call);
void run(ThreadPool& pool, const kernel::SampleTokens& call);
void run(ThreadPool& pool, const kernel::RmsProp& call);
void run(ThreadPool& pool, const kernel::SumOfSquares& call);
void run(ThreadPool& pool, const kernel::PrepareUpdate& call);
void run(ThreadPool& pool, const kernel::AdamW& call);
void run(ThreadPool& pool, const kernel::Sgd& call);
void run(ThreadPool& pool, const kernel::RoundedAdd& call);
void run(ThreadPool& pool, const kernel::LeanUpdate& call);

}  // namespace troupe::cpu
