// Collectives on device memory by way of the host, for ranks that share a GPU or whose links are broken.
#pragma once

#include <memory>

#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "core/device.hpp"

namespace troupe {

// `inner` works on the streams of `host`. The result's enqueue() blocks until the exchange is over, and
// throws if it fails, so groups take turns instead of overlapping.
std::unique_ptr<Group> stage_through_host(std::unique_ptr<Group> inner, const GroupSpec& spec, Device& device,
                                          Device& host, int64_t bytes_per_member = 4 << 20);

}  // namespace troupe
