// The three ways to fail: refused input, a failed run and a broken invariant.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace troupe {

// The user can fix this. The message names the cause and a way out.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The input was sound, but the machine, a file or a peer failed.
class RunError : public std::runtime_error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

class OutOfMemory : public RunError {
 public:
  using RunError::RunError;
};

// The numbers went wrong, as they would again after a restart.
class Divergence : public RunError {
 public:
  using RunError::RunError;
};

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace troupe

// Stays on in release builds.
#define TROUPE_ASSERT(condition) \
  ((condition) ? void() : ::troupe::assertion_failed(#condition, __FILE__, __LINE__))
