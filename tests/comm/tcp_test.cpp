#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rapidcheck.h>
#include <unistd.h>

#include <cstring>
#include <latch>
#include <numeric>

#include "comm/staged_group.hpp"
#include "comm/tcp/tcp_group.hpp"
#include "comm/tcp/tcp_links.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/random.hpp"
#include "tests/harness/threads.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Floats = std::vector<float>;
using Body = std::function<void(int64_t rank, Group&, Stream&)>;

View view_of(Floats& values) { return View::vector(values.data(), DType::f32, std::ssize(values)); }

Floats values_of(int64_t rank, int64_t size) {
  Floats values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = static_cast<float>(RandomKey(rank)[i].uniform());
  return values;
}

// Nobody disconnects until all are done. With `staging_bytes`, the group is staged through buffers that
// large.
std::vector<std::string> in_group(int64_t ranks, const Body& body,
                                  std::chrono::milliseconds timeout = std::chrono::minutes(1),
                                  int64_t staging_bytes = 0) {
  MemoryRendezvous rendezvous;
  std::latch done(ranks);
  return run_as_threads(ranks, [&](int64_t rank) {
    GroupSpec spec{"test", std::vector<int64_t>(ranks), rank};
    std::iota(spec.members.begin(), spec.members.end(), 10);
    CpuDevice device;
    std::unique_ptr<Group> group = connect_tcp_group(spec, rendezvous, timeout);
    if (staging_bytes > 0) group = stage_through_host(std::move(group), spec, device, device, staging_bytes);
    const std::unique_ptr<Stream> stream = device.make_stream("test");
    const std::shared_ptr<void> stay(nullptr, [&](void*) { done.arrive_and_wait(); });
    body(rank, *group, *stream);
  });
}

// Bit for bit against sums taken in rank order.
bool collectives_are_exact(int64_t ranks, int64_t size, int64_t grain, int64_t staging_bytes = 0) {
  const Partition parts{size, ranks, grain};
  Floats sum = values_of(0, size);
  Floats gathered = sum;
  for (int64_t rank = 1; rank < ranks; ++rank) {
    const Floats values = values_of(rank, size);
    for (int64_t i = 0; i < size; ++i) sum[i] += values[i];
    std::copy(values.begin() + parts[rank].begin, values.begin() + parts[rank].end,
              gathered.begin() + parts[rank].begin);
  }
  const auto body = [&](int64_t rank, Group& group, Stream& stream) {
    const Range own = parts[rank];
    Floats source = values_of(rank, size);
    std::vector<Floats> wholes(5, source);
    Floats part(own.size());
    group.enqueue(stream, Collective::all_reduce(view_of(wholes[0])));
    group.enqueue(stream, Collective::broadcast(view_of(wholes[1])));
    group.enqueue(stream,
                  Collective::all_gather(view_of(wholes[2]).elements(own), view_of(wholes[2]), parts));
    group.enqueue(stream,
                  Collective::reduce_scatter(view_of(wholes[3]), view_of(wholes[3]).elements(own), parts));
    group.enqueue(stream, Collective::reduce_scatter(view_of(source), view_of(part), parts));
    group.enqueue(stream, Collective::all_gather(view_of(part), view_of(wholes[4]), parts));
    stream.synchronize();
    const bool scattered =
        std::equal(sum.begin() + own.begin, sum.begin() + own.end, wholes[3].begin() + own.begin);
    if (wholes[0] != sum || wholes[1] != values_of(0, size) || wholes[2] != gathered || !scattered ||
        wholes[4] != sum)
      throw RunError("wrong");
  };
  return in_group(ranks, body, std::chrono::minutes(1), staging_bytes) == std::vector<std::string>(ranks);
}

TEST(TcpGroup, IsExactForUnevenAndEmptyParts) {
  EXPECT_TRUE(rc::check([] {
    RC_ASSERT(
        collectives_are_exact(*rc::gen::inRange(2, 5), *rc::gen::inRange(0, 40), *rc::gen::inRange(1, 9)));
  }));
}

TEST(TcpGroup, IsExactOverSeveralRounds) { EXPECT_TRUE(collectives_are_exact(3, 1'700'001, 128)); }

TEST(StagedGroup, IsExactWhateverTheSizeOfItsBuffer) {
  EXPECT_TRUE(rc::check([] {
    RC_ASSERT(collectives_are_exact(*rc::gen::inRange(2, 4), *rc::gen::inRange(0, 40),
                                    *rc::gen::inRange(1, 9), 8 * *rc::gen::inRange(1, 6)));
  }));
}

TEST(AllToAll, DeliversUnevenAndEmptyPiecesDirectlyOrStaged) {
  EXPECT_TRUE(rc::check([] {
    const int64_t ranks = *rc::gen::inRange(2, 5);
    const auto any_sizes = rc::gen::container<std::vector<int64_t>>(
        ranks, rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 5)));
    const std::vector<int64_t> senders = *any_sizes;
    const std::vector<int64_t> receivers = *any_sizes;
    const auto piece = [&](int64_t from, int64_t to) {
      return values_of(10 * from + to, senders[from] * receivers[to]);
    };
    const auto body = [&](int64_t rank, Group& group, Stream& stream) {
      Floats sent;
      Floats expected;
      for (int64_t peer = 0; peer < ranks; ++peer) {
        std::ranges::copy(piece(rank, peer), std::back_inserter(sent));
        std::ranges::copy(piece(peer, rank), std::back_inserter(expected));
      }
      Floats received(expected.size());
      group.enqueue(stream, Collective::all_to_all(view_of(sent), view_of(received), senders, receivers));
      stream.synchronize();
      if (received != expected) throw RunError("wrong");
    };
    RC_ASSERT(in_group(ranks, body, std::chrono::minutes(1), *rc::gen::element(0, 8, 40)) ==
              std::vector<std::string>(ranks));
  }));
}

TEST(TcpGroup, SumsHalfTypesInF32AndRoundsOnce) {
  // In bf16, 256 + 1 is 256.
  std::vector<uint16_t> values{to_bf16(256), to_bf16(1), to_bf16(1)};
  in_group(3, [&](int64_t rank, Group& group, Stream& stream) {
    group.enqueue(stream, Collective::all_reduce(View::vector(&values[rank], DType::bf16, 1)));
    stream.synchronize();
  });
  EXPECT_EQ(values, std::vector<uint16_t>(3, to_bf16(258)));
}

TEST(TcpGroup, AbortWakesACallWhosePeerNeverComes) {
  const std::vector<std::string> errors = in_group(2, [](int64_t rank, Group& group, Stream& stream) {
    if (rank == 1) return;
    Floats values(4);
    group.enqueue(stream, Collective::all_reduce(view_of(values)));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    group.abort();
    stream.synchronize();
  });
  EXPECT_TRUE(mentions(errors[0], {"test group's all-reduce", "aborted"}));
}

TEST(TcpGroup, ATimeoutNamesTheSilentPeer) {
  const auto body = [](int64_t rank, Group& group, Stream& stream) {
    Floats values(4);
    if (rank == 0) group.enqueue(stream, Collective::all_reduce(view_of(values)));
    stream.synchronize();
  };
  EXPECT_TRUE(mentions(in_group(2, body, std::chrono::seconds(2))[0], {"rank 11", "Timed out"}));
}

TEST(TcpGroup, MembersThatDisagreeOnASizeGetAnErrorAndNoBytes) {
  const std::vector<std::string> errors = in_group(2, [](int64_t rank, Group& group, Stream& stream) {
    Floats values(4 + rank, 1);
    group.enqueue(stream, Collective::broadcast(view_of(values)));
    stream.synchronize();
  });
  EXPECT_TRUE(mentions(errors[1], {"rank 10", "sent 16 bytes", "not 20"}));
}

// Calls the first member's port as soon as it is known, before the second member can.
class Intruded final : public Rendezvous {
 public:
  void put(const std::string& key, const std::string& value) override {
    if (key.ends_with("/from/0")) {
      TcpListener listener;
      std::memcpy(&listener, value.data(), sizeof listener);
      const sockaddr_in address{AF_INET, htons(listener.port), {htonl(INADDR_LOOPBACK)}};
      for (const int stranger : strangers_)
        ASSERT_EQ(::connect(stranger, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
      const std::array<int64_t, 3> as_second_member{0, 0, 1};
      ASSERT_EQ(::write(strangers_[1], as_second_member.data(), sizeof as_second_member),
                sizeof as_second_member);
    }
    keys_.put(key, value);
  }
  std::string get(const std::string& key) override { return keys_.get(key); }

  ~Intruded() override { std::ranges::for_each(strangers_, ::close); }

 private:
  MemoryRendezvous keys_;
  // One says nothing, and one has no token.
  std::array<int, 2> strangers_{::socket(AF_INET, SOCK_STREAM, 0), ::socket(AF_INET, SOCK_STREAM, 0)};
};

TEST(TcpLinks, LetsNoStrangerTakeAMembersPlace) {
  Intruded rendezvous;
  std::array<Floats, 2> received{Floats(1), Floats(1)};
  const std::vector<std::string> errors = run_as_threads(2, [&](int64_t rank) {
    TcpLinks links({"test", {0, 1}, rank}, rendezvous, std::chrono::minutes(1), "127.0.0.1");
    Floats sent{static_cast<float>(5 + rank)};
    links.exchange({{1 - rank, view_of(sent), view_of(received[rank])}});
  });
  EXPECT_EQ(errors, std::vector<std::string>(2));
  EXPECT_EQ(received, (std::array{Floats{6}, Floats{5}}));
}

}  // namespace
}  // namespace troupe::test
