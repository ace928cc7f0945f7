// One body for each kernel. A body runs on a stream's thread and returns when its work is done. It takes a
// call that has work and whose operands fit together.
#pragma once

#include "core/cpu/thread_pool.hpp"
#include "kernels/kernels.hpp"

namespace troupe::cpu {

void run(ThreadPool& pool, const kernel::Matmul& call);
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
void run(ThreadPool& pool, const kernel::SwiGlu& call);
void run(ThreadPool& pool, const kernel::SwiGluBackward& call);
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
void run(ThreadPool& pool, const kernel::SumOfSquares& call);
void run(ThreadPool& pool, const kernel::PrepareUpdate& call);
void run(ThreadPool& pool, const kernel::AdamW& call);
void run(ThreadPool& pool, const kernel::Sgd& call);

}  // namespace troupe::cpu
