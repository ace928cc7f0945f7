#include "kernels/cpu/tasks.hpp"

#include <memory>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace troupe::cpu {
namespace {

// Some microseconds of work for a kernel that memory bounds.
constexpr int64_t block_elements = 16384;

#if defined(__x86_64__)
constexpr uint64_t flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero.
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr uint64_t flush_bits = 1 << 24;  // FPCR: flush to zero.
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t flush_bits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*mode*/) {}
#endif

class FlushDenormals {
 public:
  FlushDenormals() { set_float_mode(saved_ | flush_bits); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set_float_mode(saved_); }

 private:
  uint64_t saved_ = float_mode();
};

float* lend(std::vector<std::byte>& memory, int64_t floats) {
  constexpr size_t alignment = 64;
  const size_t bytes = floats * sizeof(float);
  if (memory.size() < bytes + alignment) memory = std::vector<std::byte>(bytes + alignment);
  void* start = memory.data();
  size_t space = memory.size();
  return static_cast<float*>(std::align(alignment, bytes, start, space));
}

}  // namespace

void for_each_task(ThreadPool& pool, int64_t count, const std::function<void(int64_t)>& body) {
  pool.for_each(count, [&](int64_t task) {
    const FlushDenormals flush;
    body(task);
  });
}

Partition row_blocks(int64_t rows, int64_t cols) {
  return {rows, std::min({ceil_div(rows * cols, block_elements), rows, most_row_blocks})};
}

void for_each_row_block(ThreadPool& pool, int64_t rows, int64_t cols,
                        const std::function<void(Range)>& body) {
  const Partition blocks = row_blocks(rows, cols);
  for_each_task(pool, blocks.parts, [&](int64_t block) { body(blocks[block]); });
}

void for_each_box(ThreadPool& pool, int64_t rows, int64_t cols, const std::function<void(Box)>& body) {
  constexpr int64_t cache_line_elements = 16;
  const Partition down = row_blocks(rows, cols);
  const Partition across{cols, ceil_div(cols, 4 * block_elements), cache_line_elements};
  for_each_task(pool, down.parts * across.parts, [&](int64_t box) {
    body({down[box / across.parts], across[box % across.parts]});
  });
}

float* thread_scratch(int64_t floats) {
  thread_local std::vector<std::byte> memory;
  return lend(memory, floats);
}

float* body_scratch(int64_t floats) {
  thread_local std::vector<std::byte> memory;
  return lend(memory, floats);
}

void Progress::reach(int32_t point) {
  point_ = point;
  point_.notify_all();
}

void Progress::await(int32_t point) const {
  for (int32_t seen = point_; seen < point; seen = point_) point_.wait(seen);
}

}  // namespace troupe::cpu
