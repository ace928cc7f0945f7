#include "actors/supervisor/machines/snapshot_link.hpp"

#include <unistd.h>

#include <condition_variable>

#include "comm/control/machine_link.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int64_t most_part_bytes = 4 << 20;

// Asks one question at a time.
class SnapshotClient {
 public:
  SnapshotClient(const std::string& endpoint, const ChannelKeys& keys, std::stop_token stop)
      : stop_(std::move(stop)),
        channel_(Channel::connect(
            endpoint, peer_,
            [this](int64_t /*peer*/, std::string frame) {
              const std::lock_guard lock(mutex_);
              answer_ = std::move(frame);
              arrived_.notify_one();
            },
            keys)) {}

  machines::SnapshotBytes ask(const machines::ReadSnapshot& question) {
    const std::chrono::duration<double> patience(Metronome::seconds_in(MachineLink::most_silent_beats));
    channel_->send(peer_, machines::encode(question));
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, stop_, patience, [&] { return answer_.has_value(); }))
      throw RunError("the machine that has it does not answer; check the firewall between the hosts");
    machines::SnapshotBytes answer = machines::decode_snapshot_bytes(*std::exchange(answer_, std::nullopt));
    if (!answer.error.empty()) throw RunError("{}", answer.error);
    return answer;
  }

 private:
  const int64_t peer_ = MachineLink::new_peer(0);
  const std::stop_token stop_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::optional<std::string> answer_;
  const std::unique_ptr<Channel> channel_;
};

}  // namespace

SnapshotServer::SnapshotServer(SnapshotStore& store, const std::string& address, const ChannelKeys& keys)
    : store_(store),
      channel_(Channel::listen(
          fmt::format("tcp://{}:*", address),
          [this](int64_t peer, const std::string& frame) { answer(peer, frame); }, keys)) {}

void SnapshotServer::answer(int64_t peer, const std::string& frame) {
  machines::SnapshotBytes answer;
  try {
    const machines::ReadSnapshot question = machines::decode_read_snapshot(frame);
    const std::shared_ptr<const File> file = store_.existing_part(question.place, question.writer);
    answer.size = file->size();
    const int64_t offset = std::clamp<int64_t>(question.offset, 0, answer.size);
    answer.bytes.resize(
        std::clamp<int64_t>(question.bytes, 0, std::min(most_part_bytes, answer.size - offset)));
    file->read(offset, answer.bytes.data(), std::ssize(answer.bytes));
  } catch (const RunError& error) {
    answer = {.error = error.what()};
  }
  channel_->send(peer, machines::encode(answer));
}

void fetch_snapshot(const machines::CopySnapshot& order, const ChannelKeys& keys, SnapshotStore& store,
                    const std::stop_token& stop) {
  SnapshotClient source(order.endpoint, keys, stop);
  for (const int64_t writer : order.writers) {
    const int64_t size = source.ask({order.place, writer}).size;
    if (::ftruncate(store.part(order.place, writer)->descriptor(), size) != 0)
      throw RunError("cannot make room for it: {}", system_reason());
  }
  if (const std::optional<std::string> objection = store.objection_to_filling(order.place)) {
    // Their sizes would count against this machine's own ranks.
    for (const int64_t writer : order.writers)
      TROUPE_ASSERT(::ftruncate(store.part(order.place, writer)->descriptor(), 0) == 0);
    throw RunError("{}", *objection);
  }
  for (const int64_t writer : order.writers) {
    const std::shared_ptr<const File> file = store.part(order.place, writer);
    for (int64_t offset = 0, size = file->size(); offset < size; offset += most_part_bytes) {
      const std::string bytes = source.ask({order.place, writer, offset, most_part_bytes}).bytes;
      file->write(offset, bytes.data(), std::ssize(bytes));
    }
  }
}

}  // namespace troupe
