#include "comm/control/step_pipeline.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <list>
#include <nlohmann/json.hpp>
#include <thread>
#include <zmq.hpp>

#include "core/file.hpp"

namespace troupe {
namespace {

using PipelineTime = std::chrono::steady_clock::time_point;
using std::chrono::milliseconds;

constexpr size_t largest_step_request = 32 << 20;
constexpr size_t envelope_bytes = 128;
constexpr FrameLimits result_limits{
    .bytes = 256 << 20, .depth = 16, .entries = 1 << 22, .takes_binaries = true};
constexpr size_t most_pending_calls = 4096;
constexpr size_t most_pending_bytes = 256 << 20;
constexpr size_t most_on_wire = 32;  // And as many that wait for a result.
constexpr std::chrono::seconds result_wait{2};
constexpr std::chrono::seconds heartbeat_interval{10};
constexpr size_t upload_bytes_per_second = 1 << 20;  // An upload lengthens the timeout as if it went so fast.
constexpr milliseconds reconnect_pause{100};
constexpr milliseconds shortest_pause{10};
constexpr milliseconds longest_pause{500};

// A map's frame without its header.
std::string packed_entries(const Json& fields) {
  return pack_json(fields).erase(0, fields.size() < 16 ? 1 : 3);
}

Json failure_of(const char* code, const std::string& message) {
  return {{"error", {{"code", code}, {"message", message}}}};
}

}  // namespace

struct PipelineCall {
  std::shared_ptr<StepPipeline::Lane> lane;
  const char* op = "";
  size_t entries = 0;
  std::string body;  // The packed entries, until the service has taken them.
  StepPipeline::Settle settle;
  size_t size = 0;  // As counted among the pending bytes.
  std::string future;
  std::optional<int64_t> tag;  // While it is on the wire.
  PipelineTime due;
  milliseconds pause = shortest_pause;
};

// Only the carrier's thread touches it.
struct StepPipeline::Lane {
  bool is_numbered = false;
  int64_t number = 1;
  std::string fault;
  size_t unsent_seen = 0;  // These two count within one pass over the calls.
  size_t taken_seen = 0;
};

class StepPipeline::Carrier {
 public:
  Carrier(std::string endpoint, std::optional<ClientKeys> keys, milliseconds timeout)
      : endpoint_(std::move(endpoint)), keys_(std::move(keys)), timeout_(timeout) {
    if (bell_ < 0) throw RunError("cannot open a session: {}", system_reason());
    thread_ = std::thread([this] { run(); });
  }

  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;

  ~Carrier() {
    close();
    ::close(bell_);
  }

  void add(PipelineCall call) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      return pending_ < most_pending_calls && pending_bytes_ + call.size <= most_pending_bytes;
    });
    if (is_closed_) {
      lock.unlock();
      return call.settle(failure_of("closed", "the session is closed"));
    }
    ++pending_;
    pending_bytes_ += call.size;
    inbox_.push_back(std::move(call));
    ::eventfd_write(bell_, 1);
  }

  void keep_alive(const std::string& session) {
    const std::lock_guard lock(mutex_);
    session_ = session;
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return pending_ == 0; });
  }

  void close() {
    const std::lock_guard lock(closing_);
    is_closed_ = true;
    ::eventfd_write(bell_, 1);
    if (thread_.joinable()) thread_.join();
  }

 private:
  using Place = std::list<PipelineCall>::iterator;

  static PipelineTime now() { return std::chrono::steady_clock::now(); }

  void run() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::string reason = "the session was closed before this call was done";
    try {
      while (!is_closed_) use_one_socket();
    } catch (const std::exception& error) {
      reason = fmt::format("the session with {} has failed: {}", endpoint_, error.what());
    }
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    calls_.splice(calls_.end(), inbox_);
    lock.unlock();
    while (!calls_.empty()) settle(calls_.begin(), failure_of("closed", reason));
  }

  // Returns when requests may have been lost.
  void use_one_socket() {
    zmq::context_t context;
    zmq::socket_t monitor(context, zmq::socket_type::pair);
    zmq::socket_t wire(context, zmq::socket_type::dealer);
    zmq_socket_monitor(wire.handle(), "inproc://monitor", ZMQ_EVENT_DISCONNECTED);
    monitor.connect("inproc://monitor");
    // A monitor whose reader has gone would block ZeroMQ's thread.
    const std::unique_ptr<void, void (*)(void*)> watched(
        wire.handle(), [](void* socket) { zmq_socket_monitor(socket, nullptr, 0); });
    connect_to_service(wire, endpoint_, keys_, result_limits.bytes);
    connected_ = now();
    for (PipelineCall& call : calls_) call.tag.reset();
    on_wire_.clear();
    while (!is_closed_ && is_patient()) {
      take_inbox();
      std::array<zmq::pollitem_t, 3> items{{{monitor.handle(), 0, ZMQ_POLLIN, 0},
                                            {wire.handle(), 0, ZMQ_POLLIN, 0},
                                            {nullptr, bell_, ZMQ_POLLIN, 0}}};
      zmq::poll(items.data(), items.size(), send_due(wire));
      for (zmq::message_t frame; wire.recv(frame, zmq::recv_flags::dontwait);)
        receive(unpack_json(frame.to_string_view(), result_limits));
      if (items[0].revents != 0) return std::this_thread::sleep_for(reconnect_pause);
    }
  }

  bool is_patient() {
    if (calls_.empty()) return true;
    size_t uploads = 0;
    for (const PipelineCall& call : calls_) uploads += call.body.size();
    const auto grace =
        result_wait + std::chrono::seconds(std::min(uploads, largest_step_request) / upload_bytes_per_second);
    if (now() - heard_ <= timeout_ + grace)
      return now() - std::max(heard_, connected_) <= timeout_ / 3 + grace;
    const std::string silence =
        fmt::format("the service at {} did not reply within {:g} s; check that `troupe serve` is running{}",
                    endpoint_, std::chrono::duration<double>(timeout_).count(),
                    keys_ ? ", that it lists your key, and that you have its key" : "");
    while (!calls_.empty()) {
      if (Lane& lane = *calls_.front().lane; lane.is_numbered)
        lane.fault = "this model is of no more use, as its last requests may not have arrived: " + silence;
      settle(calls_.begin(), failure_of("no_answer", silence));
    }
    return false;
  }

  void take_inbox() {
    eventfd_t rings = 0;
    ::eventfd_read(bell_, &rings);
    if (calls_.empty()) heard_ = now();
    std::unique_lock lock(mutex_);
    if (!session_.empty() && now() - beaten_ > heartbeat_interval && heartbeats_.use_count() == 1) {
      beaten_ = now();
      inbox_.push_back({heartbeats_, "heartbeat", 1, packed_entries({{"session", session_}})});
    }
    if (inbox_.empty()) return;
    auto next = inbox_.begin();
    calls_.splice(calls_.end(), inbox_);
    lock.unlock();
    while (next != calls_.end()) {
      const auto call = next++;
      if (!call->lane->fault.empty()) settle(call, failure_of("no_answer", call->lane->fault));
    }
  }

  // The first few calls of each lane, those of the first place ahead, and among them those sent longest ago.
  std::multimap<std::pair<size_t, PipelineTime>, Place> fronts() {
    std::multimap<std::pair<size_t, PipelineTime>, Place> found;
    for (const PipelineCall& call : calls_) call.lane->unsent_seen = call.lane->taken_seen = 0;
    for (auto call = calls_.begin(); call != calls_.end(); ++call) {
      Lane& lane = *call->lane;
      const bool is_taken = !call->future.empty();
      const size_t place = is_taken ? lane.taken_seen++ : lane.unsent_seen++;
      const size_t width = is_taken ? 4 : lane.is_numbered ? 1 : 16;
      if (place < width && !call->tag) found.emplace(std::pair(place, call->due), call);
    }
    return found;
  }

  // Returns the time until it should be called again.
  milliseconds send_due(zmq::socket_t& wire) {
    size_t waits = 0;
    size_t uploads = 0;
    for (const auto& [tag, call] : on_wire_) {
      waits += !call->future.empty();
      uploads += call->body.size();
    }
    milliseconds rest = longest_pause;
    const PipelineTime time = now();
    for (const auto& [order, call] : fronts()) {
      if (call->due > time) {
        rest = std::min(rest, std::chrono::ceil<milliseconds>(call->due - time));
      } else if (!call->future.empty()) {
        if (waits >= most_on_wire) continue;
        ++waits;
        transmit(wire, call);
      } else if (call->lane == heartbeats_ ||
                 (on_wire_.size() - waits < most_on_wire && uploads < largest_step_request)) {
        uploads += call->body.size();
        transmit(wire, call);
      }
    }
    return rest;
  }

  void transmit(zmq::socket_t& wire, Place call) {
    call->tag = next_tag_++;
    call->due = now();
    on_wire_[*call->tag] = call;
    Json head{{"version", 1}, {"op", call->op}, {"tag", *call->tag}};
    if (!call->future.empty()) {
      head.update(
          {{"op", "await"}, {"future", call->future}, {"wait", result_wait.count()}, {"binary", true}});
    } else if (call->lane->is_numbered) {
      head["number"] = call->lane->number;
    }
    const std::string map_header{'\xDE', 0, static_cast<char>(head.size() + call->entries)};
    const std::string frame = map_header + packed_entries(head) + call->body;
    if (!wire.send(zmq::buffer(frame), zmq::send_flags::dontwait)) throw RunError("its socket is full");
  }

  void receive(Json reply) {
    heard_ = now();
    const auto entry = on_wire_.extract(reply.value("tag", int64_t{-1}));
    if (!entry) return;
    const auto call = entry.mapped();
    call->tag.reset();
    if (reply.at("ok") == false && reply.at("error").at("code") == "busy") {
      call->due = heard_ + call->pause;
      call->pause = std::min(2 * call->pause, longest_pause);
    } else if (reply.contains("future")) {
      call->future = reply["future"].get<std::string>();
      std::string().swap(call->body);
      call->entries = 0;
      call->pause = shortest_pause;
      ++call->lane->number;
    } else if (reply.value("done", true)) {
      settle(call, std::move(reply.contains("result") ? reply["result"] : reply));
    }
  }

  void settle(Place place, Json outcome) {
    const PipelineCall call = std::move(*place);
    calls_.erase(place);
    if (!call.settle) return;
    call.settle(std::move(outcome));
    const std::lock_guard lock(mutex_);
    --pending_;
    pending_bytes_ -= call.size;
    changed_.notify_all();
  }

  const std::string endpoint_;
  const std::optional<ClientKeys> keys_;
  const milliseconds timeout_;
  const int bell_ = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::atomic<bool> is_closed_ = false;

  std::mutex mutex_;  // For this group.
  std::condition_variable changed_;
  std::list<PipelineCall> inbox_;
  size_t pending_ = 0;  // Heartbeats, which have no Settle, do not count.
  size_t pending_bytes_ = 0;
  std::string session_;

  // The thread's own.
  std::list<PipelineCall> calls_;  // In the order in which they were made.
  std::map<int64_t, Place> on_wire_;
  const std::shared_ptr<Lane> heartbeats_ = new_lane(false);
  int64_t next_tag_ = 0;
  PipelineTime heard_ = now();
  PipelineTime connected_ = now();
  PipelineTime beaten_ = now();

  std::mutex closing_;
  std::thread thread_;
};

std::shared_ptr<StepPipeline::Lane> StepPipeline::new_lane(bool is_numbered) {
  return std::make_shared<Lane>(Lane{is_numbered});
}

StepPipeline::StepPipeline(std::string endpoint, std::optional<ClientKeys> keys, milliseconds timeout)
    : carrier_(std::make_unique<Carrier>(std::move(endpoint), std::move(keys), timeout)) {}

StepPipeline::~StepPipeline() = default;

void StepPipeline::send(std::shared_ptr<Lane> lane, const char* op, const Json& fields, Settle settle) {
  std::string body = packed_entries(fields);
  const size_t size = body.size() + envelope_bytes;
  if (size > largest_step_request) {
    return settle(
        failure_of("too_large", fmt::format("the request has {} bytes, and {} is the most; split its data",
                                            size, largest_step_request)));
  }
  carrier_->add({std::move(lane), op, fields.size(), std::move(body), std::move(settle), size});
}

void StepPipeline::keep_alive(const std::string& session) { carrier_->keep_alive(session); }

void StepPipeline::drain() { carrier_->drain(); }

void StepPipeline::close() { carrier_->close(); }

}  // namespace troupe
