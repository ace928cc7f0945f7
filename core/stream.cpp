#include "core/stream.hpp"

#include <future>

namespace troupe {

void Stream::wait_all(const Fences& fences) {
  for (const Fence& fence : fences) wait(fence);
}

void Stream::synchronize() {
  auto outcome = std::make_shared<std::promise<std::exception_ptr>>();
  auto future = outcome->get_future();
  notify(record(), [outcome](std::exception_ptr error) { outcome->set_value(std::move(error)); });
  if (const std::exception_ptr error = future.get()) std::rethrow_exception(error);
}

}  // namespace troupe
