#include "tests/cuda/runtime/ranks.hpp"

#include <numeric>

namespace troupe::test {
namespace {

class SharedKeys final : public Rendezvous {
 public:
  void put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    EXPECT_TRUE(values_.emplace(key, value).second) << key << " is put twice";
    changed_.notify_all();
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return values_.contains(key); });
    return values_[key];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

}  // namespace

TestRank::TestRank(int rank, int ranks, Rendezvous& rendezvous, std::barrier<>& barrier)
    : index(rank),
      size(ranks),
      device(rank),
      nccl(device, Environment::of_process()),
      rendezvous_(rendezvous),
      barrier_(barrier) {
  new_stream("upload");
}

TestRank::~TestRank() {
  for (const std::unique_ptr<Group>& group : groups_) group->abort();
}

Link TestRank::connect(const std::string& name, const std::vector<int64_t>& members,
                       std::chrono::milliseconds timeout) {
  const GroupSpec spec{name, members, std::find(members.begin(), members.end(), index) - members.begin()};
  Group& group = *groups_.emplace_back(nccl.connect(spec, rendezvous_, {timeout, timeout}));
  return {group, new_stream(name + " group")};
}

Link TestRank::connect_world(std::chrono::milliseconds timeout) {
  std::vector<int64_t> members(size);
  std::iota(members.begin(), members.end(), 0);
  return connect("world", members, timeout);
}

View TestRank::put(const Numbers& numbers, DType dtype) {
  const View view =
      buffers_.emplace_back(device.allocate(Memory::device, dtype, std::ssize(numbers), "a test")).view();
  upload(device, *streams_.front(), numbers, view);
  return view;
}

void run_ranks(int ranks, const std::function<void(TestRank&)>& body) {
  SharedKeys keys;
  std::barrier<> barrier(ranks);
  std::list<std::jthread> threads;
  for (int index = 0; index < ranks; ++index) {
    threads.emplace_back([&, index] {
      SCOPED_TRACE("rank " + std::to_string(index));
      TestRank rank(index, ranks, keys, barrier);
      EXPECT_NO_THROW(body(rank));
      rank.meet_others();
    });
  }
}

}  // namespace troupe::test
