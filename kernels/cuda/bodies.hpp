// Our own kernels, one entry per call. Each takes a call that has work and whose operands fit together.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/attention.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/scratch.hpp"
#include "kernels/delta.hpp"
#include "kernels/dense.hpp"
#include "kernels/experts.hpp"
#include "kernels/lean_update.hpp"
#include "kernels/loss.hpp"
#include "kernels/objectives.hpp"
#include "kernels/sampling.hpp"
#include "kernels/score.hpp"
#include "kernels/update.hpp"

namespace troupe::cuda {

// For what cuBLASLt declines.
void run(const Queue& queue, const kernel::Matmul& call);

// The general attention, without tensor cores: for f32, and for what no other path takes.
void run(const Queue& queue, const kernel::Attention& call);
void run(const Queue& queue, const kernel::AttentionBackward& call);

void run(const Queue& queue, const kernel::FlagNonFinite& call);
void run(const Queue& queue, const kernel::Add& call);
void run(const Queue& queue, const kernel::Copy& call);
void run(const Queue& queue, const kernel::GatherRows& call);
void run(const Queue& queue, const kernel::RmsNorm& call);
void run(const Queue& queue, const kernel::RopeAngles& call);
void run(const Queue& queue, const kernel::Rope& call);
void run(const Queue& queue, const kernel::Gate& call);
void run(const Queue& queue, const kernel::GateBackward& call);
void run(const Queue& queue, const kernel::LayerNorm& call);
void run(const Queue& queue, const kernel::Activate& call);
void run(const Queue& queue, const kernel::ActivateBackward& call);
void run(const Queue& queue, const kernel::Blend& call);
void run(const Queue& queue, const kernel::LogitStatistics& call);
void run(const Queue& queue, const kernel::Scale& call);
void run(const Queue& queue, const kernel::RowDot& call);
void run(const Queue& queue, const kernel::SplitRmsNorm& call);
void run(const Queue& queue, const kernel::Route& call);
void run(const Queue& queue, const kernel::RouteBackward& call);
void run(const Queue& queue, const kernel::ExpertGate& call);
void run(const Queue& queue, const kernel::ExpertGateBackward& call);
void run(const Queue& queue, const kernel::SumSlots& call);
void run(const Queue& queue, const kernel::GroupedColumnSum& call);
void run(const Queue& queue, const kernel::CausalConvolution& call);
void run(const Queue& queue, const kernel::PoolRows& call);
void run(const Queue& queue, const kernel::PoolRowsBackward& call);
void run(const Queue& queue, const kernel::PrepareUpdate& call);
void run(const Queue& queue, const kernel::AdamW& call);
void run(const Queue& queue, const kernel::RmsProp& call);
void run(const Queue& queue, const kernel::TargetScores& call);
void run(const Queue& queue, const kernel::SumTargets& call);
void run(const Queue& queue, const kernel::PreferenceLoss& call);
void run(const Queue& queue, const kernel::PolicyLoss& call);
void run(const Queue& queue, const kernel::FillCache& call);
void run(const Queue& queue, const kernel::SampleTokens& call);
void run(const Queue& queue, const kernel::ConvolutionSteps& call);
void run(const Queue& queue, const kernel::DeltaSteps& call);
void run(const Queue& queue, const kernel::Sgd& call);
void run(const Queue& queue, const kernel::RoundedAdd& call);
void run(const Queue& queue, const kernel::LeanUpdate& call);

void run(const Queue& queue, Scratch& scratch, const kernel::ColumnSum& call);
void run(const Queue& queue, Scratch& scratch, const kernel::CachedAttention& call);
void run(const Queue& queue, Scratch& scratch, const kernel::ScatterRows& call);
void run(const Queue& queue, Scratch& scratch, const kernel::RmsNormBackward& call);
void run(const Queue& queue, Scratch& scratch, const kernel::LayerNormBackward& call);
void run(const Queue& queue, Scratch& scratch, const kernel::CrossEntropy& call);
void run(const Queue& queue, Scratch& scratch, const kernel::CountPredictions& call);
void run(const Queue& queue, Scratch& scratch, const kernel::SplitRmsNormBackward& call);
void run(const Queue& queue, Scratch& scratch, const kernel::TallyRoutes& call);
void run(const Queue& queue, Scratch& scratch, const kernel::SortRoutes& call);
void run(const Queue& queue, Scratch& scratch, const kernel::CausalConvolutionBackward& call);
void run(const Queue& queue, Scratch& scratch, const kernel::ValueLoss& call);
void run(const Queue& queue, Scratch& scratch, const kernel::TallyValues& call);
void run(const Queue& queue, Scratch& scratch, const kernel::SumOfSquares& call);

// These choose their method by the GPU, and count their slow calls.
struct StreamContext;
void run(const Queue& queue, StreamContext& context, const kernel::DeltaRule& call);
void run(const Queue& queue, StreamContext& context, const kernel::DeltaRuleBackward& call);

// As ColumnSum, in one launch, for the few hundred rows that blocks leave their partial sums in.
void add_partial_sums(const Queue& queue, const View& partial_sums, const View& sum);

}  // namespace troupe::cuda
