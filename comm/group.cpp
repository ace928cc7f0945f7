#include "comm/group.hpp"

#include <fmt/format.h>

namespace troupe {

const char* name_of(Collective::Kind kind) {
  switch (kind) {
    case Collective::Kind::all_reduce: return "all-reduce";
    case Collective::Kind::all_gather: return "all-gather";
    case Collective::Kind::reduce_scatter: return "reduce-scatter";
    case Collective::Kind::all_to_all: return "all-to-all";
    case Collective::Kind::broadcast: break;
  }
  return "broadcast";
}

std::string describe(const Collective& call) {
  const std::string_view type = name_of(call.whole.dtype);
  if (call.kind == Collective::Kind::all_to_all)
    return fmt::format("all-to-all of ({}) x ({}) {}", fmt::join(call.senders, " + "),
                       fmt::join(call.receivers, " + "), type);
  const bool grained = call.is_by_parts() && call.parts.grain > 1;
  return fmt::format("{} of {} {}{}", name_of(call.kind), call.whole.size(), type,
                     grained ? fmt::format(" in grains of {}", call.parts.grain) : "");
}

int64_t bytes_sent(const Collective& call, int64_t member, int64_t members) {
  if (call.kind == Collective::Kind::all_to_all)
    return call.whole.bytes() - call.senders[member] * call.receivers[member] * size_of(call.whole.dtype);
  if (call.kind == Collective::Kind::broadcast) return call.whole.bytes();
  return (call.is_by_parts() ? 1 : 2) * call.whole.bytes() * (members - 1) / members;
}

}  // namespace troupe
