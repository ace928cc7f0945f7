#include "comm/nccl/nccl_calls.hpp"

namespace troupe::cuda {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::f16: return ncclFloat16;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
    case DType::u8: break;
  }
  return ncclUint8;
}

bool is_even(const Partition& parts) { return parts.largest() * parts.parts == parts.total; }

// NCCL's all-gather and reduce-scatter take one count. Uneven parts become a call rooted at each owner, and
// grouping makes those one launch. `rooted` gets the root, its range of the whole, and its part. Only the
// root uses the part, so the others pass that range again.
template <class Rooted>
ncclResult_t for_each_owner(const Collective& call, int64_t member, Rooted rooted) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  const auto sound = [&] { return result == ncclSuccess || result == ncclInProgress; };
  for (int root = 0; root < call.parts.parts && sound(); ++root) {
    const View range = call.whole.elements(call.parts[root]);
    if (range.size() > 0) result = rooted(root, range, root == member ? call.part : range);
  }
  const ncclResult_t launched = ncclGroupEnd();
  return sound() ? launched : result;
}

}  // namespace

// A part that is its own range of the whole is exactly what NCCL calls in place.
ncclResult_t issue(const Collective& call, int64_t member, ncclComm_t communicator, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.whole.dtype);
  void* const whole = call.whole.data;
  switch (call.kind) {
    case Collective::Kind::all_reduce:
      return ncclAllReduce(whole, whole, call.whole.size(), type, ncclSum, communicator, stream);
    case Collective::Kind::all_gather:
      if (is_even(call.parts))
        return ncclAllGather(call.part.data, whole, call.part.size(), type, communicator, stream);
      return for_each_owner(call, member, [&](int root, View range, View part) {
        return ncclBroadcast(part.data, range.data, range.size(), type, root, communicator, stream);
      });
    case Collective::Kind::reduce_scatter:
      if (is_even(call.parts))
        return ncclReduceScatter(whole, call.part.data, call.part.size(), type, ncclSum, communicator,
                                 stream);
      return for_each_owner(call, member, [&](int root, View range, View part) {
        return ncclReduce(range.data, part.data, range.size(), type, ncclSum, root, communicator, stream);
      });
    case Collective::Kind::broadcast: break;
  }
  return ncclBroadcast(whole, whole, call.whole.size(), type, 0, communicator, stream);
}

}  // namespace troupe::cuda
