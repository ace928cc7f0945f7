// How bodies cut their work into tasks. Every cut depends on the shape alone, and so do the result's bits.
#pragma once

#include <atomic>
#include <functional>

#include "core/cpu/thread_pool.hpp"
#include "core/partition.hpp"

namespace troupe::cpu {

// As ThreadPool::for_each, with denormal numbers read and written as zero. They arise in softmax tails and
// decaying moments, and each operation on one costs about a hundred cycles.
void for_each_task(ThreadPool& pool, int64_t count, const std::function<void(int64_t)>& body);

// Blocks of whole rows, each worth handing to another thread. A reduction keeps one partial result per block.
constexpr int64_t most_row_blocks = 128;
Partition row_blocks(int64_t rows, int64_t cols);

void for_each_row_block(ThreadPool& pool, int64_t rows, int64_t cols, const std::function<void(Range)>& body);

// Also cuts along rows that are long.
void for_each_box(ThreadPool& pool, int64_t rows, int64_t cols, const std::function<void(Box)>& body);

// The calling thread's working memory, aligned for any vector. It is not cleared, and is valid until the
// thread's next call.
float* thread_scratch(int64_t floats);

// Like thread_scratch, but a separate buffer, so a body can share it among tasks that use thread_scratch.
// Sums that several tasks add to wait here in f32, until they are rounded to a half type.
float* body_scratch(int64_t floats);

// How far a task has got. Tasks that add into the same memory take turns by it, which fixes the order of the
// sum. A task may wait only for one with a lower index: the pool has started that one already.
class Progress {
 public:
  // Marks the task as finished however it ends, so that an error strands no other task.
  class Scope {
   public:
    explicit Scope(Progress& progress) : progress_(progress) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { progress_.reach(end); }

   private:
    Progress& progress_;
  };

  static constexpr int32_t end = INT32_MAX;

  void reach(int32_t point);
  void await(int32_t point) const;

 private:
  std::atomic<int32_t> point_{0};
};

}  // namespace troupe::cpu
