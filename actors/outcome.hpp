// How a set of actors ended, for the thread that waits on them. Only the first outcome reported counts.
#pragma once

#include <exception>
#include <functional>
#include <future>
#include <mutex>

namespace troupe {

class Outcome {
 public:
  // Any thread may call the returned function: with null for success, or with the error.
  std::function<void(std::exception_ptr)> setter() {
    return [this](const std::exception_ptr& error) {
      std::call_once(once_, [&] { promise_.set_value(error); });
    };
  }

  std::exception_ptr wait() { return promise_.get_future().get(); }

 private:
  std::once_flag once_;
  std::promise<std::exception_ptr> promise_;
};

}  // namespace troupe
