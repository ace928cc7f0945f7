// The errors that a job may outlive by leaving one device out.
#pragma once

#include "core/error.hpp"

namespace troupe {

// The driver reported a fault.
class DeviceError : public RunError {
 public:
  using RunError::RunError;
};

class FailedSelfCheck : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace troupe
