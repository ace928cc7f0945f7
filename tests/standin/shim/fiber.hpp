// Owns a stack on which one function runs after another, each able to pause.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <functional>

namespace troupe::shim {

// It stays with one thread. It takes Boost's bare context switch, since that is the quickest and can be
// announced to AddressSanitizer. What a paused function holds is never destroyed, and it must not throw.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  bool idle() const { return function_ == nullptr; }
  void assign(const std::function<void()>& function) { function_ = &function; }

  // Runs the function until it pauses or ends.
  void resume();

  // For the function.
  void pause();

 private:
  static void serve(boost::context::detail::transfer_t from);

  void* stack_;
  boost::context::detail::fcontext_t context_;
  boost::context::detail::fcontext_t caller_ = nullptr;
  const void* caller_stack_ = nullptr;
  size_t caller_stack_bytes_ = 0;
  const std::function<void()>* function_ = nullptr;
};

}  // namespace troupe::shim
