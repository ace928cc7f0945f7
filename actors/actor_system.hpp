// Runs plain classes as CAF actors. This is the only file that names CAF, and it is slow to compile, so
// only the source files that spawn actors include it.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <set>
#include <stop_token>
#include <system_error>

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
  // on_failure and ends. It also ends once logic.has_ended(), if there is such a method. `monitor` is called
  // when the actor has ended and will touch `logic` no more. Any thread may spawn. Every address must be
  // destroyed before the system is.
  template <class Logic, class... Messages>
  void spawn(Address<Messages...>& address, Logic& logic, Blocking blocking, const OnFailure& on_failure,
             std::function<void()> monitor = {}) {
    using Handle = caf::typed_actor<caf::reacts_to<Letter<Messages>>...>;
    // CAF 0.17 dereferences a null pointer when it spawns a function without arguments, so this takes one.
    const auto body = [this, &logic](typename Handle::pointer self, const OnFailure& report) ->
        typename Handle::behavior_type {
          const auto handle = [this, &logic, report, self](auto& message) {
            try {
              if (before_message_) before_message_();
              logic.on(std::move(message));
              if constexpr (requires { logic.has_ended(); }) {
                if (logic.has_ended()) self->quit();
              }
            } catch (...) {
              report(std::current_exception());
              self->quit();
            }
          };
          return {[handle](Letter<Messages>& letter) { handle(letter.message); }...};
        };
    const Handle actor =
        blocking == Blocking::yes ? spawn_detached(body, on_failure) : system_.spawn(body, on_failure);
    address = Address<Messages...>([actor](Messages message, std::chrono::milliseconds delay) {
      post(actor, std::move(message), delay);
    }...);
    track(caf::actor_cast<caf::actor>(actor), std::move(monitor));
  }

  // Is triggered when the system begins to stop, so that a long handler can return early.
  std::stop_token stopping() const { return stopping_.get_token(); }

  // Returns once no handler is running and none will. Later messages are dropped.
  void stop() {
    stopping_.request_stop();
    std::unique_lock lock(mutex_);
    const std::set<caf::actor> actors = actors_;
    lock.unlock();
    for (const caf::actor& actor : actors) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    // CAF counts an actor as done before its monitor has run.
    lock.lock();
    actor_ended_.wait(lock, [&] { return actors_.empty(); });
  }

 private:
  // Handlers only enqueue work, so one thread serves them all. CAF's default scheduler would poll.
  struct Config : caf::actor_system_config {
    Config() {
      set("scheduler.policy", caf::atom("sharing"));
      set("scheduler.max-threads", 1);
    }
  };

  // CAF counts the actor and its thread before starting the thread. If that fails, it would wait for ever.
  template <class Body>
  auto spawn_detached(const Body& body, const OnFailure& on_failure) {
    try {
      return system_.spawn<caf::detached>(body, on_failure);
    } catch (const std::system_error&) {
      system_.registry().dec_running();
      system_.dec_detached_threads();
      throw;
    }
  }

  void track(const caf::actor& actor, std::function<void()> monitor) {
    std::unique_lock lock(mutex_);
    const auto entry = actors_.insert(actor).first;
    lock.unlock();
    actor->attach_functor([this, entry, on_end = std::move(monitor)] {
      if (on_end) on_end();
      const std::lock_guard guard(mutex_);
      actors_.erase(entry);
      actor_ended_.notify_all();
    });
    if (stopping_.stop_requested()) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
  }

  template <class Handle, class Message>
  static void post(const Handle& actor, Message message, std::chrono::milliseconds delay) {
    if (delay.count() == 0) return caf::anon_send(actor, Letter<Message>{std::move(message)});
    caf::delayed_anon_send(actor, delay, Letter<Message>{std::move(message)});
  }

  std::function<void()> before_message_;
  std::stop_source stopping_;
  std::mutex mutex_;
  std::condition_variable actor_ended_;
  std::set<caf::actor> actors_;  // The actors that have not ended.
  Config config_;
  caf::actor_system system_;
};

}  // namespace troupe
