#include "comm/group.hpp"

namespace troupe {

const char* name_of(Collective::Kind kind) {
  switch (kind) {
    case Collective::Kind::all_reduce: return "all-reduce";
    case Collective::Kind::all_gather: return "all-gather";
    case Collective::Kind::reduce_scatter: return "reduce-scatter";
    case Collective::Kind::broadcast: break;
  }
  return "broadcast";
}

}  // namespace troupe
