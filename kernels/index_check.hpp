// How a kernel reports an out-of-range index: it records it, treats it as another rank's, and goes on.
#pragma once

#include <cstdint>

namespace troupe::kernel {

// Lies in device memory; all zeros means no fault. Only the first fault written is kept, which may be any one
// of that kernel's bad indices.
struct IndexFault {
  int32_t found = 0;
  int32_t position = 0;  // In the kernel's list of indices.
  int32_t index = 0;
  int32_t limit = 0;
};

struct IndexCheck {
  int64_t limit = 0;            // Sound indices are from 0 to below this, over all parts.
  IndexFault* fault = nullptr;  // Without one, nothing is checked.
};

}  // namespace troupe::kernel
