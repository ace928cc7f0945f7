// NCCL's functions, for non-blocking communicators. A call reaches its stream only after it has been polled.
#include <system_error>

#include "core/environment.hpp"
#include "tests/standin/libraries/launch.hpp"
#include "tests/standin/libraries/runtime_call.hpp"

using namespace troupe::standin;
using troupe::DType;
using troupe::View;

struct ncclComm {
  std::shared_ptr<Member> member;
  bool joined = false;
  ncclResult_t error = ncclSuccess;

  // The call that is ncclInProgress.
  std::vector<Transfer> transfers;
  CUstream_st* stream = nullptr;
  uint64_t polls_left = 0;
};

namespace {

using Kind = Transfer::Kind;

// What this thread has asked for since ncclGroupStart.
struct OpenGroup {
  int depth = 0;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};

thread_local OpenGroup open_group;
thread_local std::string last_error;

// The machine's lock guards it.
std::vector<ncclComm_t>& communicators() {
  static auto* const live = new std::vector<ncclComm_t>;
  return *live;
}

template <class Body>
ncclResult_t nccl_call(const char* name, OnFailedGpu policy, Body body) {
  const cudaError_t earlier = this_thread().last_error;
  ncclResult_t result = ncclSuccess;
  const cudaError_t status = runtime_call(name, policy, [&](Machine& machine, Machine::Lock& lock) {
    try {
      result = body(machine, lock);
    } catch (const std::system_error& error) {
      last_error = error.what();
      result = ncclSystemError;
    }
    return cudaSuccess;
  });
  this_thread().last_error = earlier;
  if (status == cudaSuccess) return result;
  last_error = cudaGetErrorString(status);
  return ncclUnhandledCudaError;
}

ncclComm& live(ncclComm_t communicator) {
  if (std::find(communicators().begin(), communicators().end(), communicator) == communicators().end())
    throw Misuse{"the communicator does not exist"};
  return *communicator;
}

ncclComm& ready(ncclComm_t communicator) {
  if (!live(communicator).joined || communicator->stream != nullptr)
    throw Misuse{"the communicator is still ncclInProgress"};
  return *communicator;
}

DType dtype_of(ncclDataType_t type) {
  switch (type) {
    case ncclFloat32: return DType::f32;
    case ncclFloat64: return DType::f64;
    case ncclBfloat16: return DType::bf16;
    case ncclFloat16: return DType::f16;
    case ncclInt32: return DType::i32;
    case ncclUint8: return DType::u8;
    default: throw Misuse{fmt::format("the stand-in lacks type {}", static_cast<int>(type))};
  }
}

void check_buffers(Machine& machine, const Member& member, const Transfer& transfer) {
  if (transfer.root < 0 || transfer.root >= member.size) throw Misuse{"the root is not a member"};
  const View sent = transfer.sent(member);
  const View received = transfer.received(member);
  const int64_t width = size_of(transfer.dtype);
  if (sent.size() > 0) machine.require_device_memory(sent.data, sent.bytes(), width, "the send buffer");
  if (received.size() > 0)
    machine.require_device_memory(received.data, received.bytes(), width, "the receive buffer");
  if (sent.size() == 0 || received.size() == 0) return;

  const int64_t own_part = member.rank * transfer.count * width;
  const int64_t in_place = transfer.kind == Kind::all_gather       ? own_part
                           : transfer.kind == Kind::reduce_scatter ? -own_part
                                                                   : 0;
  const int64_t distance = sent.as<char>() - received.as<char>();
  if (distance != in_place && distance < received.bytes() && -distance < sent.bytes())
    throw Misuse{"the buffers overlap, but not as an in-place call's must"};
}

ncclResult_t close_group(Machine& machine) {
  OpenGroup group = std::exchange(open_group, {});
  if (group.transfers.empty()) return ncclSuccess;
  ncclComm& communicator = ready(group.communicator);
  for (ncclComm_t other : communicators()) {
    if (other->stream != nullptr && other->member->gpu == communicator.member->gpu)
      throw Misuse{"a call on another communicator is still ncclInProgress, so their order is open"};
  }
  communicator.stream = &machine.stream_for_work(group.stream);
  communicator.stream->awaits_collective = true;
  communicator.transfers = std::move(group.transfers);
  communicator.polls_left = (machine.options.seed + communicator.member->calls) % 3;
  return ncclInProgress;
}

ncclResult_t request(const char* name, Kind kind, const void* send, void* receive, size_t count,
                     ncclDataType_t type, ncclRedOp_t operation, int root, ncclComm_t communicator,
                     cudaStream_t stream) {
  return nccl_call(name, OnFailedGpu::refuse, [&](Machine& machine, Machine::Lock&) {
    const Member& member = *ready(communicator).member;
    machine.stream_for_work(stream);
    if (member.gpu != this_thread().gpu)
      throw Misuse{"the stream and the communicator are on different GPUs"};
    if (operation != ncclSum) throw Misuse{"the stand-in has only sums"};
    if (open_group.communicator != nullptr &&
        (open_group.communicator != communicator || open_group.stream != stream))
      throw Misuse{"the stand-in groups calls on one communicator and stream only"};
    const Transfer transfer{kind, send, receive, static_cast<int64_t>(count), dtype_of(type), root};
    if (transfer.is_point_to_point() && open_group.depth == 0)
      throw Misuse{"a send or receive outside a group can deadlock"};
    check_buffers(machine, member, transfer);
    open_group.communicator = communicator;
    open_group.stream = stream;
    if (count > 0) open_group.transfers.push_back(transfer);
    return open_group.depth > 0 ? ncclSuccess : close_group(machine);
  });
}

ncclResult_t poll_joining(ncclComm& communicator) {
  const Member& member = *communicator.member;
  return communicator.member->board.with_seats([&](Seats& seats) {
    for (int rank = 0; rank < member.size; ++rank) {
      if (!seats[rank].taken) return ncclInProgress;
      for (int other = 0; other < rank; ++other) {
        if (seats[other].gpu != seats[rank].gpu || seats[other].host != seats[rank].host) continue;
        last_error = fmt::format("members {} and {} are both on GPU {}", other, rank, seats[rank].gpu);
        return communicator.error = ncclInvalidUsage;
      }
    }
    communicator.joined = true;
    return ncclSuccess;
  });
}

ncclResult_t poll_launch(Machine& machine, ncclComm& communicator) {
  if (communicator.polls_left-- > 0) return ncclInProgress;
  const int gpu = communicator.member->gpu;
  machine.counts.rooted_collectives +=
      std::ranges::count_if(communicator.transfers, [](const Transfer& transfer) {
        return transfer.kind == Kind::broadcast || transfer.kind == Kind::reduce;
      });
  const auto call = std::make_shared<Launch>(communicator.member, std::move(communicator.transfers));
  Launches::of(gpu).calls.push_back(call);
  CUstream_st& stream = *std::exchange(communicator.stream, nullptr);
  stream.awaits_collective = false;
  machine.gpu(gpu).push(stream,
                        {.name = "a collective", .body = [call] { return call->advance(); }, .urgent = true});
  ++machine.counts.collectives;
  return ncclSuccess;
}

// The real one frees device memory, so it too waits for all of the GPU's work.
ncclResult_t release(Machine& machine, Machine::Lock& lock, ncclComm& communicator) {
  const std::shared_ptr<Member> member = communicator.member;
  if (communicator.stream != nullptr) communicator.stream->awaits_collective = false;
  std::erase(communicators(), &communicator);
  delete &communicator;
  machine.gpu(member->gpu).finish_all(lock);
  Launches& launches = Launches::of(member->gpu);
  std::erase(launches.members, member);
  launches.calls.remove_if([&](const auto& call) { return &call->member() == member.get(); });
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  const Machine::Lock lock = Machine::instance().lock();
  *version = Machine::instance().options.nccl_version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "a CUDA call failed";
    case ncclSystemError: return "a system call failed";
    case ncclInProgress: return "in progress";
    default: return "invalid usage";
  }
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return nccl_call(__func__, OnFailedGpu::proceed, [&](Machine&, Machine::Lock&) {
    *uniqueId = Board::create();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return nccl_call(__func__, OnFailedGpu::refuse, [&](Machine& machine, Machine::Lock&) {
    if (!this_thread().gpu_chosen) throw Misuse{"this thread has not called cudaSetDevice"};
    if (config == nullptr || config->blocking != 0)
      throw Misuse{"a blocking communicator cannot be aborted safely"};
    if (rank < 0 || rank >= nranks || nranks > most_gpus)
      throw Misuse{"the rank or the size is out of range"};
    const auto environment = troupe::Environment::of_process();
    const auto member = std::make_shared<Member>(commId);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    if (config->commName != nullptr) member->name = config->commName;
#endif
    member->rank = rank;
    member->size = nranks;
    member->gpu = this_thread().gpu;
    member->implicit_order = environment.get("NCCL_LAUNCH_ORDER_IMPLICIT") == "1" &&
                             machine.options.nccl_version >= NCCL_VERSION(2, 26, 0);
    const std::optional<BrokenLink>& link = machine.options.broken_link;
    if (link && !(link->only_peer_to_peer && environment.get("NCCL_P2P_DISABLE") == "1"))
      member->broken_link = link;
    member->board.with_seats([&](Seats& seats) {
      if (seats[rank].taken) throw Misuse{"the unique id has been used before with this rank"};
      seats[rank] = {true, member->gpu, decltype(Seat::host)(environment.get("NCCL_HOSTID").value_or(""))};
    });
    Launches::of(member->gpu).members.push_back(member);
    *comm = communicators().emplace_back(new ncclComm{member});
    const Options& options = machine.options;
    if (options.has(Fault::nccl_start_fails) ||
        (options.has(Fault::nvls_start_fails) && environment.get("NCCL_NVLS_ENABLE") != "0"))
      (*comm)->error = ncclSystemError;
    // One member is enough, as on a host with one bad GPU.
    if (options.has(Fault::nccl_start_hangs) && rank == 1) (*comm)->error = ncclInProgress;
    return ncclInProgress;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return nccl_call(__func__, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock&) {
    ncclComm& communicator = live(comm);
    if (communicator.error != ncclSuccess) {
      *asyncError = communicator.error;
    } else if (!communicator.joined) {
      *asyncError = poll_joining(communicator);
    } else {
      *asyncError = communicator.stream != nullptr ? poll_launch(machine, communicator) : ncclSuccess;
    }
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl_call(__func__, OnFailedGpu::refuse, [&](Machine&, Machine::Lock&) {
    ready(comm);
    return ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return nccl_call(__func__, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock& lock) {
    return release(machine, lock, ready(comm));
  });
}

// The other members are not told.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return nccl_call(__func__, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock& lock) {
    live(comm).member->aborted = true;
    return release(machine, lock, *comm);
  });
}

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const int depth = --open_group.depth;
  if (depth > 0) return ncclSuccess;
  const ncclResult_t result = nccl_call(__func__, OnFailedGpu::refuse, [&](Machine& machine, Machine::Lock&) {
    if (depth < 0) throw Misuse{"no group is open"};
    return close_group(machine);
  });
  open_group = {};
  return result;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return request(__func__, Kind::all_reduce, sendbuff, recvbuff, count, datatype, op, 0, comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return request(__func__, Kind::all_gather, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0, comm,
                 stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return request(__func__, Kind::reduce_scatter, sendbuff, recvbuff, recvcount, datatype, op, 0, comm,
                 stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return request(__func__, Kind::broadcast, sendbuff, recvbuff, count, datatype, ncclSum, root, comm, stream);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return request(__func__, Kind::reduce, sendbuff, recvbuff, count, datatype, op, root, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return request(__func__, Kind::send, sendbuff, nullptr, count, datatype, ncclSum, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return request(__func__, Kind::receive, nullptr, recvbuff, count, datatype, ncclSum, peer, comm, stream);
}
