// What every call of the stand-in's CUDA runtime does before and after its own work.
#pragma once

#include <fmt/core.h>

#include "tests/standin/libraries/machine.hpp"

namespace troupe::standin {

// Why the runtime cannot start, if it cannot.
inline cudaError_t startup_error(const Options& options) {
  if (options.gpus == 0 || options.driver_version / 1000 < CUDART_VERSION / 1000)
    return cudaErrorInsufficientDriver;
  return options.gpus < 0 ? cudaErrorNoDevice : cudaSuccess;
}

// Calls that only ask about the machine, or give something back, go ahead on a failed GPU.
enum class OnFailedGpu { refuse, proceed };

// `body` gets the machine and its lock, and returns the call's status.
template <class Body>
cudaError_t runtime_call(const char* name, OnFailedGpu policy, Body body) {
  Machine& machine = Machine::instance();
  Machine::Lock lock = machine.lock();
  cudaError_t status = startup_error(machine.options);
  if (status == cudaSuccess) {
    const auto refused = [&] { return policy == OnFailedGpu::refuse && machine.current_gpu().failed(); };
    try {
      if (!refused()) status = body(machine, lock);
      if (refused()) status = context_error;
    } catch (const Misuse& misuse) {
      machine.violate(machine.current_gpu(), fmt::format("in {}: {}", name, misuse.text));
      status = context_error;
    }
  }
  if (status != cudaSuccess && status != cudaErrorNotReady) this_thread().last_error = status;
  return status;
}

template <class Body>
cudaError_t runtime_call(const char* name, Body body) {
  return runtime_call(name, OnFailedGpu::refuse, body);
}

}  // namespace troupe::standin
