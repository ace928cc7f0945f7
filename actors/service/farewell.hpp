// Carries the way a job ended from one machine to another.
#pragma once

#include <exception>

#include "comm/machine_protocol.hpp"
#include "core/error.hpp"

namespace troupe {

// Null stands for success.
inline machines::End farewell_for(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return {};
  } catch (const InputError& refusal) {
    return {refusal.what(), true};
  } catch (const std::exception& failure) {
    return {failure.what(), false};
  }
}

[[noreturn]] inline void throw_failure_of(int64_t machine, const machines::End& end) {
  if (end.bad_input) throw InputError("on machine {}: {}", machine, end.error);
  throw RunError("on machine {}: {}", machine, end.error);
}

}  // namespace troupe
