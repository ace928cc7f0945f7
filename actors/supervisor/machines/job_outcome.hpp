// Carries the way a job ended from one machine to another.
#pragma once

#include <exception>

#include "comm/control/machine_protocol.hpp"
#include "core/error.hpp"
#include "job/job_request.hpp"

namespace troupe {

// Null stands for success.
inline machines::End outcome_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return {};
  } catch (const InputError& refusal) {
    return {machines::End::Cause::bad_input, refusal.what()};
  } catch (const JobStopped& stop) {
    return {machines::End::Cause::stopped, stop.what()};
  } catch (const std::exception& failure) {
    return {machines::End::Cause::error, failure.what()};
  }
}

inline std::exception_ptr failure_of(int64_t machine, const machines::End& end) {
  if (end.cause == machines::End::Cause::stopped) return std::make_exception_ptr(JobStopped());
  if (end.cause == machines::End::Cause::bad_input)
    return std::make_exception_ptr(InputError("on machine {}: {}", machine, end.error));
  return std::make_exception_ptr(RunError("on machine {}: {}", machine, end.error));
}

}  // namespace troupe
