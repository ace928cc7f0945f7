// Every kernel is declared once, as the struct of its arguments. A back end gives each one a body.
//
// Unless marked, a call's operands share one type: f32, bf16 or f16. Arithmetic is in f32 or better, and a
// result is rounded once, to nearest, as it is stored. Operands may have any stride and alignment, and do
// not overlap unless the kernel works in place. A call with no tokens does nothing.
#pragma once

#include <variant>
#include <vector>

#include "core/stream.hpp"
#include "kernels/activation.hpp"
#include "kernels/attention.hpp"
#include "kernels/delta.hpp"
#include "kernels/dense.hpp"
#include "kernels/experts.hpp"
#include "kernels/lean_update.hpp"
#include "kernels/loss.hpp"
#include "kernels/objectives.hpp"
#include "kernels/packed.hpp"
#include "kernels/sampling.hpp"
#include "kernels/score.hpp"
#include "kernels/update.hpp"

namespace troupe {

using KernelCall = std::variant<
    kernel::Matmul, kernel::PackedMatmul, kernel::ColumnSum, kernel::FlagNonFinite, kernel::Add, kernel::Copy,
    kernel::GatherRows, kernel::ScatterRows, kernel::RmsNorm, kernel::RmsNormBackward, kernel::RopeAngles,
    kernel::Rope, kernel::Gate, kernel::GateBackward, kernel::LayerNorm, kernel::LayerNormBackward,
    kernel::Activate, kernel::ActivateBackward, kernel::Blend, kernel::Attention, kernel::AttentionBackward,
    kernel::LogitStatistics, kernel::CrossEntropy, kernel::CountPredictions, kernel::Scale, kernel::RowDot,
    kernel::SplitRmsNorm, kernel::SplitRmsNormBackward, kernel::Route, kernel::RouteBackward,
    kernel::TallyRoutes, kernel::SortRoutes, kernel::GroupedMatmul, kernel::GroupedWeightGradient,
    kernel::GroupedColumnSum, kernel::ExpertGate, kernel::ExpertGateBackward, kernel::SumSlots,
    kernel::CausalConvolution, kernel::CausalConvolutionBackward, kernel::DeltaRule,
    kernel::DeltaRuleBackward, kernel::PoolRows, kernel::PoolRowsBackward, kernel::ValueLoss,
    kernel::TallyValues, kernel::TargetScores, kernel::SumTargets, kernel::PreferenceLoss, kernel::PolicyLoss,
    kernel::FillCache, kernel::CachedAttention, kernel::ConvolutionSteps, kernel::DeltaSteps,
    kernel::SampleTokens, kernel::SumOfSquares, kernel::PrepareUpdate, kernel::AdamW, kernel::RmsProp,
    kernel::Sgd, kernel::RoundedAdd, kernel::LeanUpdate>;

inline const char* name_of(const KernelCall& call) {
  return std::visit([](const auto& arguments) { return arguments.name; }, call);
}

class Kernels {
 public:
  virtual ~Kernels() = default;

  // Before the first step, gets each call that the stream will see, at its largest shape, so that a back end
  // can allocate, plan, check and load now and never later. It may block. It touches no operand, whose
  // addresses show only their alignment. A call that was never prepared still works.
  virtual void prepare(Stream& /*stream*/, const KernelCall& /*call*/) {}

  // Enqueues the call on a stream of this back end. Threads may launch on different streams at once.
  virtual void launch(Stream& stream, const KernelCall& call) = 0;

  // Like launch() of each call in turn, for sequences of small calls of which none touches what another
  // writes.
  virtual void launch_side_by_side(Stream& stream, const std::vector<std::vector<KernelCall>>& sequences) {
    for (const std::vector<KernelCall>& sequence : sequences) {
      for (const KernelCall& call : sequence) launch(stream, call);
    }
  }

  // The attention calls and large matmuls in half precision that a GPU has run so far without tensor cores,
  // or on rows that are aligned to less than 16 bytes.
  virtual int64_t slow_calls() const { return 0; }
};

}  // namespace troupe
