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

// Makes calls 0 to count - 1 as one launch.
template <class Call>
ncclResult_t grouped(int64_t count, Call call) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  const auto sound = [&] { return result == ncclSuccess || result == ncclInProgress; };
  for (int index = 0; index < count && sound(); ++index) result = call(index);
  const ncclResult_t launched = ncclGroupEnd();
  return sound() ? launched : result;
}

// NCCL's all-gather and reduce-scatter take one count, so uneven parts become a call rooted at each owner.
// `rooted` gets the root, its range of the whole, and its part. Only the root uses the part, so the others
// pass that range again.
template <class Rooted>
ncclResult_t for_each_owner(const Collective& call, int64_t member, Rooted rooted) {
  return grouped(call.parts.parts, [&](int root) {
    const View range = call.whole.elements(call.parts[root]);
    return range.size() > 0 ? rooted(root, range, root == member ? call.part : range) : ncclSuccess;
  });
}

// Both ends know that a piece is empty, and leave it out.
ncclResult_t all_to_all(const Collective& call, int64_t member, ncclComm_t communicator,
                        cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.whole.dtype);
  return grouped(2 * std::ssize(call.senders), [&](int index) {
    const int peer = index / 2;
    const bool sending = index % 2 == 0;
    const View piece = sending ? call.piece_for(peer, member) : call.piece_from(peer, member);
    if (piece.size() == 0) return ncclSuccess;
    return sending ? ncclSend(piece.data, piece.size(), type, peer, communicator, stream)
                   : ncclRecv(piece.data, piece.size(), type, peer, communicator, stream);
  });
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
    case Collective::Kind::all_to_all: return all_to_all(call, member, communicator, stream);
    case Collective::Kind::broadcast: break;
  }
  return ncclBroadcast(whole, whole, call.whole.size(), type, 0, communicator, stream);
}

}  // namespace troupe::cuda
