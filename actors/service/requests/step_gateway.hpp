// Carries step requests to the desk, and its answers back. It has a thread of its own, so that large frames
// and files never delay a job's requests. It leaves room for those among the sockets' open requests.
#pragma once

#include <mutex>

#include "actors/service/requests/step_requests.hpp"

namespace troupe::service {

namespace message {

struct StepFrame {
  Asker asker;
  RequestFrame frame;
};

struct StepAnswer {
  int64_t call = 0;
  steps::Reply reply;
};

}  // namespace message

using StepGatewayAddress = Address<message::StepFrame, message::StepAnswer>;

class StepGateway {
 public:
  // A request that is a little too large still gets its refusal.
  static constexpr int64_t frame_bytes = steps::largest_request + (4 << 20);

  // Of requests that wait to be read or to be answered by the desk. Held ones count apart.
  static constexpr int64_t most_waiting = 256;
  static constexpr int64_t most_waiting_bytes = 128 << 20;

  // Of `await` requests that are held for their future.
  static constexpr int64_t most_held = 192;
  static constexpr int64_t most_held_for_a_key = 64;

  // A connection with more than this to read gets no further result or piece of a file.
  static constexpr int64_t most_unread_bytes = 64 << 20;

  // `desk` is empty if the service has no base model. The desk may answer at any time, even after this is
  // gone.
  StepGateway(Responder& responder, const steps::CallAddress& desk, const StepGatewayAddress& self);
  StepGateway(const StepGateway&) = delete;
  StepGateway& operator=(const StepGateway&) = delete;
  ~StepGateway();

  // For the gateway's thread. Passes the frame on unread, or sets `asker.tag` and throws Refusal.
  void admit(Asker& asker, RequestFrame frame);

  void on(message::StepFrame request);
  void on(const message::StepAnswer& answer);

 private:
  struct OpenCall {
    Asker asker;
    ReplyForm form;
    bool is_held = false;
    bool found_no_room = false;  // To be held.
  };

  // Shared with the desk's callbacks.
  struct WayBack {
    std::mutex mutex;
    const StepGatewayAddress* address = nullptr;
  };

  void call_desk(Asker& asker, std::string_view frame);
  bool has_room_to_hold(const Caller& caller);
  void stop_counting(const Caller& caller);

  Responder& responder_;
  const steps::CallAddress& desk_;
  const StepGatewayAddress& self_;
  const std::shared_ptr<WayBack> way_back_ = std::make_shared<WayBack>();
  std::atomic<int64_t> waiting_ = 0;
  std::atomic<int64_t> waiting_bytes_ = 0;
  std::map<int64_t, OpenCall> calls_;
  int64_t next_call_ = 0;
};

}  // namespace troupe::service
