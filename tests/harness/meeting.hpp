// Lets one stream's work wait for another's.
#pragma once

#include <future>
#include <mutex>

namespace troupe::test {

class Meeting {
 public:
  void arrive() {
    std::call_once(once_, [&] { arrival_.set_value(); });
  }

  // False if the other never came.
  bool await() const { return arrived_.wait_for(std::chrono::seconds(30)) == std::future_status::ready; }

 private:
  std::once_flag once_;
  std::promise<void> arrival_;
  std::shared_future<void> arrived_ = arrival_.get_future();
};

}  // namespace troupe::test
