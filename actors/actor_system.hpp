// Runs plain classes as CAF actors. This is the only file that names CAF, and it is slow to compile, so
// only the source files that spawn actors include it.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <exception>
#include <vector>

#include "actors/address.hpp"

namespace troupe {

// Messages never leave the process, so CAF need not serialise them.
template <class Message>
struct Letter {
  Message message;
};

}  // namespace troupe

template <class Message>
struct caf::allowed_unsafe_message_type<troupe::Letter<Message>> : std::true_type {};

namespace troupe {

// An actor that makes blocking calls gets a thread of its own.
enum class Blocking { no, yes };

class ActorSystem {
 public:
  using OnFailure = std::function<void(std::exception_ptr)>;

  // `before_message` is called before each handler, on its thread. Tests put delays there.
  explicit ActorSystem(std::function<void()> before_message = {})
      : before_message_(std::move(before_message)), system_(config_) {}
  ~ActorSystem() { stop(); }

  // Points `address` at a new actor that passes each message to logic.on(). If that throws, the actor calls
  // on_failure and ends. Every address must be destroyed before the system is.
  template <class Logic, class... Messages>
  void spawn(Address<Messages...>& address, Logic& logic, Blocking blocking, const OnFailure& on_failure) {
    using Handle = caf::typed_actor<caf::reacts_to<Letter<Messages>>...>;
    // CAF 0.17 dereferences a null pointer when it spawns a function without arguments, so this takes one.
    const auto body = [this, &logic](typename Handle::pointer self, const OnFailure& report) ->
        typename Handle::behavior_type {
          const auto handle = [this, &logic, report, self](auto& message) {
            try {
              if (before_message_) before_message_();
              logic.on(std::move(message));
            } catch (...) {
              report(std::current_exception());
              self->quit();
            }
          };
          return {[handle](Letter<Messages>& letter) { handle(letter.message); }...};
        };
    const Handle actor = blocking == Blocking::yes ? system_.spawn<caf::detached>(body, on_failure)
                                                   : system_.spawn(body, on_failure);
    actors_.push_back(caf::actor_cast<caf::actor>(actor));
    address = Address<Messages...>([actor](Messages message, std::chrono::milliseconds delay) {
      post(actor, std::move(message), delay);
    }...);
  }

  // Returns once no handler is running and none will. Later messages are dropped.
  void stop() {
    for (const caf::actor& actor : actors_) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    actors_.clear();
    system_.await_all_actors_done();
  }

 private:
  // Handlers only enqueue work, so one thread serves them all. CAF's default scheduler would poll.
  struct Config : caf::actor_system_config {
    Config() {
      set("scheduler.policy", caf::atom("sharing"));
      set("scheduler.max-threads", 1);
    }
  };

  template <class Handle, class Message>
  static void post(const Handle& actor, Message message, std::chrono::milliseconds delay) {
    if (delay.count() == 0) return caf::anon_send(actor, Letter<Message>{std::move(message)});
    caf::delayed_anon_send(actor, delay, Letter<Message>{std::move(message)});
  }

  std::function<void()> before_message_;
  Config config_;
  caf::actor_system system_;
  std::vector<caf::actor> actors_;
};

}  // namespace troupe
