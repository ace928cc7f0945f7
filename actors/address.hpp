// A typed handle to an actor. It keeps CAF out of the actors' logic.
#pragma once

#include <chrono>
#include <functional>
#include <tuple>
#include <utility>

namespace troupe {

// Any thread may send. One sender's undelayed messages to one actor arrive in order.
template <class... Messages>
class Address {
 public:
  template <class Message>
  using Deliver = std::function<void(Message, std::chrono::milliseconds delay)>;

  Address() = default;
  explicit Address(Deliver<Messages>... deliver) : deliver_(std::move(deliver)...) {}

  // The same actor, for a sender that needs only some of its messages.
  template <class... More>
  explicit Address(const Address<More...>& wider)
      : deliver_([wider](Messages message, std::chrono::milliseconds delay) {
          wider.send(std::move(message), delay);
        }...) {}

  explicit operator bool() const { return std::get<0>(deliver_) != nullptr; }

  // Does not compile for a message that the actor does not take.
  template <class Message>
  void send(Message message, std::chrono::milliseconds delay = {}) const {
    std::get<Deliver<Message>>(deliver_)(std::move(message), delay);
  }

 private:
  std::tuple<Deliver<Messages>...> deliver_;
};

}  // namespace troupe
