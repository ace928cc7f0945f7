#include "core/cpu/cpu_stream.hpp"

#include <pthread.h>

#include <cstring>

#include "core/error.hpp"

namespace troupe {
namespace {

void for_each_block(ThreadPool& pool, int64_t bytes, const std::function<void(Range)>& body) {
  const Partition blocks{bytes, ceil_div(bytes, 1 << 20), buffer_alignment};
  pool.for_each(blocks.parts, [&](int64_t block) { body(blocks[block]); });
}

}  // namespace

class CpuStream::Event final : public Fence::Event {
 public:
  void pass(const std::exception_ptr& error) {
    std::unique_lock lock(mutex_);
    passed_ = true;
    error_ = error;
    const std::vector<Callback> callbacks = std::move(callbacks_);
    lock.unlock();
    changed_.notify_all();
    for (const Callback& callback : callbacks) callback(error);
  }

  std::exception_ptr wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return passed_; });
    return error_;
  }

  void notify(Callback callback) {
    std::unique_lock lock(mutex_);
    if (!passed_) return callbacks_.push_back(std::move(callback));
    lock.unlock();
    callback(error_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool passed_ = false;
  std::exception_ptr error_;
  std::vector<Callback> callbacks_;
};

CpuStream::CpuStream(CpuDevice& device, std::string name)
    : device_(device), name_(std::move(name)), thread_([this] { run(); }) {}

CpuStream::~CpuStream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

CpuStream& CpuStream::from(Stream& stream) { return dynamic_cast<CpuStream&>(stream); }

void CpuStream::enqueue(const char* name, std::function<void()> work) {
  push([this, name, work = std::move(work)] {
    if (!error_) perform(name, work);
  });
}

void CpuStream::enqueue_kernel(const char* name, WorkSize size, std::function<void()> work) {
  push([this, name, size = std::move(size), work = std::move(work)] {
    if (error_) return;
    KernelWatch* const watch = device_.options().watch;
    if (watch != nullptr) watch->note_running(name_, 0, name, KernelWatch::Knowledge::until_ended);
    perform(name, work, size);
    if (watch != nullptr) watch->note_ended(name_);
  });
}

std::shared_ptr<Fence::Event> CpuStream::record_event() {
  auto event = std::make_shared<Event>();
  push([this, event] { event->pass(error_); });
  return event;
}

void CpuStream::wait(const Fence& fence) {
  push([this, fence] {
    if (!error_) error_ = dynamic_cast<Event&>(*fence.event()).wait();
  });
}

void CpuStream::notify(const Fence& fence, Callback callback) {
  dynamic_cast<Event&>(*fence.event()).notify(std::move(callback));
}

void CpuStream::copy(View from, View to) {
  TROUPE_ASSERT(from.contiguous() && to.contiguous() && from.bytes() == to.bytes());
  enqueue("copy", [this, from, to] {
    for_each_block(pool(), to.bytes(), [&](Range block) {
      std::memcpy(to.as<char>() + block.begin, from.as<char>() + block.begin, block.size());
    });
  });
}

void CpuStream::zero(View view) {
  TROUPE_ASSERT(view.contiguous());
  enqueue("zero", [this, view] {
    for_each_block(pool(), view.bytes(),
                   [&](Range block) { std::memset(view.as<char>() + block.begin, 0, block.size()); });
  });
}

void CpuStream::push(std::function<void()> entry) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(entry));
  }
  changed_.notify_one();
}

void CpuStream::run() {
  constexpr size_t longest_thread_name = 15;
  pthread_setname_np(pthread_self(), name_.substr(0, longest_thread_name).c_str());
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    if (closing_ && !error_) error_ = std::make_exception_ptr(RunError("the {} stream was closed", name_));
    const std::function<void()> entry = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    entry();
  }
}

void CpuStream::perform(const char* name, const std::function<void()>& work, const WorkSize& size) {
  const CpuOptions& options = device_.options();
  try {
    if (options.before_work) options.before_work(name_);
    const int64_t begin = Span::now();
    work();
    if (options.trace != nullptr) options.trace->add({name_, name, begin, Span::now(), size});
  } catch (...) {
    error_ = std::current_exception();
  }
}

}  // namespace troupe
