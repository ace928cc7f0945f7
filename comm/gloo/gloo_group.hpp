// Collectives on host memory, over Gloo's TCP transport on loopback, for CPU streams.
//
// Sums are taken in f32 or better and in the order of the members, so their bits depend on neither timing nor
// an element's index.
#pragma once

#include <chrono>
#include <memory>

#include "comm/group.hpp"
#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"

namespace troupe {

// Blocks until all members have called it. A rank in several groups must connect them in one global order.
std::unique_ptr<Group> connect_gloo_group(const GroupSpec& spec, Rendezvous& rendezvous,
                                          std::chrono::milliseconds timeout);

}  // namespace troupe
