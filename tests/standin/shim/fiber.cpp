#include "tests/standin/shim/fiber.hpp"

#include <sys/mman.h>

#include "core/error.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace troupe::shim {
namespace {

namespace context = boost::context::detail;

// Only the pages that are touched take memory.
constexpr size_t stack_bytes = 256 << 10;
constexpr size_t guard_bytes = 64 << 10;

// Jumps to a context on the given stack. On return, `from` and `from_bytes` are the stack that jumped back.
context::fcontext_t jump(context::fcontext_t to, void* data, [[maybe_unused]] const void* stack,
                         [[maybe_unused]] size_t bytes, [[maybe_unused]] const void** from,
                         [[maybe_unused]] size_t* from_bytes) {
#ifdef __SANITIZE_ADDRESS__
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
#endif
  const context::fcontext_t back = context::jump_fcontext(to, data).fctx;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, from, from_bytes);
#endif
  return back;
}

}  // namespace

Fiber::Fiber()
    : stack_(mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                  -1, 0)) {
  TROUPE_ASSERT(stack_ != MAP_FAILED && mprotect(stack_, guard_bytes, PROT_NONE) == 0);
  // Stacks whose tops had the same low bits would crowd into the same few sets of the cache.
  const size_t used = stack_bytes - reinterpret_cast<uintptr_t>(stack_) / stack_bytes % 61 * 448;
  context_ = context::make_fcontext(static_cast<std::byte*>(stack_) + used, used, serve);
}

Fiber::~Fiber() {
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(stack_, stack_bytes);
#endif
  munmap(stack_, stack_bytes);
}

void Fiber::resume() { context_ = jump(context_, this, stack_, stack_bytes, nullptr, nullptr); }

void Fiber::pause() {
  caller_ = jump(caller_, nullptr, caller_stack_, caller_stack_bytes_, &caller_stack_, &caller_stack_bytes_);
}

void Fiber::serve(context::transfer_t from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &self.caller_stack_, &self.caller_stack_bytes_);
#endif
  self.caller_ = from.fctx;
  for (;;) {
    (*self.function_)();
    self.function_ = nullptr;
    self.pause();
  }
}

}  // namespace troupe::shim
