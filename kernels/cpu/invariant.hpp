// The bodies that take the place of those in bodies.hpp when kernels are batch-invariant. Every other body
// works on one token or one document at a time as it is, apart from its sums over all tokens.
#pragma once

#include "core/cpu/thread_pool.hpp"
#include "kernels/kernels.hpp"

namespace troupe::cpu {

void run_invariantly(ThreadPool& pool, const kernel::Matmul& call);
void run_invariantly(ThreadPool& pool, const kernel::PackedMatmul& call);
void run_invariantly(ThreadPool& pool, const kernel::GroupedMatmul& call);
void run_invariantly(ThreadPool& pool, const kernel::Attention& call);
void run_invariantly(ThreadPool& pool, const kernel::AttentionBackward& call);

}  // namespace troupe::cpu
