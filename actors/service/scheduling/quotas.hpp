// What one TCP key may take of the service.
#pragma once

#include <cstdint>
#include <optional>

namespace troupe::service {

struct Quotas {
  std::optional<int64_t> slots;        // Held by its running jobs together.
  std::optional<int64_t> queued_jobs;  // Unfinished ones.
  std::optional<int64_t> disk_bytes;   // In its own folder.
  int64_t priority = 0;                // A job's priority above this counts only among the key's own jobs.
};

}  // namespace troupe::service
