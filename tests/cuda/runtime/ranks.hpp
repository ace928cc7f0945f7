// Ranks as threads, each with its own GPU of the stand-in.
#pragma once

#include <barrier>
#include <list>

#include "comm/nccl/nccl_group.hpp"
#include "tests/cuda/runtime/fixture.hpp"

namespace troupe::test {

// Longer than any test may run, so a test that passes has not waited for it.
constexpr std::chrono::minutes no_timeout{60};

// A group with its stream.
struct Link {
  Group& group;
  Stream& stream;

  void enqueue(const Collective& call) const { group.enqueue(stream, call); }
  std::string error() const { return error_on(stream, stream.record()); }
};

class TestRank {
 public:
  TestRank(int rank, int ranks, Rendezvous& rendezvous, std::barrier<>& barrier);

  // In the order of a real rank's end.
  ~TestRank();

  Link connect(const std::string& name, const std::vector<int64_t>& members,
               std::chrono::milliseconds timeout = no_timeout);
  Link connect_world(std::chrono::milliseconds timeout = no_timeout);

  // Device memory that lasts as long as the rank.
  View put(const Numbers& numbers, DType dtype = DType::f32);
  Numbers get(Stream& stream, View view) { return download(device, stream, view); }

  Stream& new_stream(std::string name) { return *streams_.emplace_back(device.make_stream(std::move(name))); }
  void meet_others() { barrier_.arrive_and_wait(); }

  const int index;
  const int size;
  cuda::CudaDevice device;
  cuda::NcclGroups nccl;

 private:
  Rendezvous& rendezvous_;
  std::barrier<>& barrier_;
  std::list<Buffer> buffers_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::vector<std::unique_ptr<Stream>> streams_;
};

// No rank is destroyed before all have returned.
void run_ranks(int ranks, const std::function<void(TestRank&)>& body);

}  // namespace troupe::test
