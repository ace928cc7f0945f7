// Collectives on host memory, over TCP, for CPU streams.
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
// This member listens on `address`.
std::unique_ptr<Group> connect_tcp_group(const GroupSpec& spec, Rendezvous& rendezvous,
                                         std::chrono::milliseconds timeout,
                                         const std::string& address = "127.0.0.1");

}  // namespace troupe
