// Says a Collective in NCCL's functions.
#pragma once

#include <nccl.h>

#include "comm/group.hpp"

namespace troupe::cuda {

// `member` is this rank's place in the group. The result may be ncclInProgress.
ncclResult_t issue(const Collective& call, int64_t member, ncclComm_t communicator, cudaStream_t stream);

}  // namespace troupe::cuda
