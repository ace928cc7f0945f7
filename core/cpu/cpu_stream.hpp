// A queue and a thread. It is as asynchronous as a GPU's stream, so a missing wait shows on the CPU too.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "core/cpu/cpu_device.hpp"
#include "core/stream.hpp"

namespace troupe {

class CpuStream final : public Stream {
 public:
  CpuStream(CpuDevice& device, std::string name);

  // Finishes the work in progress and drops the rest, whose fences pass with an error.
  ~CpuStream() override;

  static CpuStream& from(Stream& stream);

  // The name labels the work in a trace, and must be a literal.
  void enqueue(const char* name, std::function<void()> work);
  // Like enqueue(), for a kernel, which the KernelWatch also follows. Only a trace needs `size`.
  void enqueue_kernel(const char* name, WorkSize size, std::function<void()> work);
  bool is_traced() const { return device_.options().trace != nullptr; }
  KernelWatch* watch() const { return device_.options().watch; }

  ThreadPool& pool() { return device_.pool(); }

  void wait(const Fence& fence) override;
  void notify(const Fence& fence, Callback callback) override;
  void copy(View from, View to) override;
  void zero(View view) override;

 private:
  class Event;

  std::shared_ptr<Fence::Event> record_event() override;
  void push(std::function<void()> entry);
  void run();
  void perform(const char* name, const std::function<void()>& work, const WorkSize& size = {});

  CpuDevice& device_;
  const std::string name_;
  std::exception_ptr error_;  // Only the stream's thread touches it.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace troupe
