#include "tests/standin/shim/grid.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "tests/standin/shim/fiber.hpp"

namespace troupe::shim {
namespace {

constexpr unsigned warp_size = 32;

enum class Stop { none, barrier, warp, end };

struct Thread {
  std::unique_ptr<Fiber> fiber;  // From its start to its end.
  Stop stop = Stop::none;
  Site site;
  void* operand = nullptr;
  void (*instruction)(const WarpOperands&) = nullptr;
  std::vector<PendingCopy> copies;
};

bool stopped_alike(const Thread& a, const Thread& b) {
  if (a.stop != b.stop) return false;
  return a.stop == Stop::end || (a.site.line == b.site.line &&
                                 (a.site.file == b.site.file || std::strcmp(a.site.file, b.site.file) == 0));
}

std::string describe(const Thread& thread) {
  if (thread.stop == Stop::end) return "has ended";
  return fmt::format("is at the {} in {}:{}",
                     thread.stop == Stop::barrier ? "barrier" : "shuffle or other warp-wide instruction",
                     thread.site.file, thread.site.line);
}

// Each thread that runs grids has one.
class Scheduler {
 public:
  void run_grid(const Launch& launch, const std::function<void()>& body) {
    name_ = launch.name;
    body_ = &body;
    threads_.clear();
    threads_.resize(launch.threads);
    std::vector<unsigned char> shared(launch.shared_bytes);
    place() = {{},
               {},
               {static_cast<unsigned>(launch.threads), 1, 1},
               {launch.blocks, 1, 1},
               shared.data(),
               shared.size(),
               launch.capability,
               launch.has_wrong_tensor_cores};
    failure_ = nullptr;
    const bool blocks_backwards = toss();
    for (unsigned i = 0; i < launch.blocks; ++i) {
      place().block.x = blocks_backwards ? launch.blocks - 1 - i : i;
      std::fill(shared.begin(), shared.end(), 0xff);
      run_block();
      if (failure_ != nullptr) throw RunError("{}: in block {}, {}", name_, place().block.x, failure_);
    }
  }

  void fail(const char* reason) { failure_ = failure_ != nullptr ? failure_ : reason; }

  Thread& running() { return threads_[place().thread.x]; }

 private:
  // Strict alternation could fall in step with a loop's barriers, and give one of them the same order each
  // time.
  bool toss() {
    coins_ = coins_ * 6364136223846793005U + 1442695040888963407U;
    return coins_ >> 63 != 0;
  }

  void run_block() {
    const auto count = static_cast<unsigned>(threads_.size());
    const unsigned warps = (count + warp_size - 1) / warp_size;
    do {
      backwards_ = toss();
      for (unsigned i = 0; i < warps; ++i) {
        const unsigned first = (backwards_ ? warps - 1 - i : i) * warp_size;
        run_warp(first, std::min(warp_size, count - first));
      }
      for (unsigned first = warp_size; first < count; first += warp_size) require_alike(0, first);
    } while (threads_.front().stop == Stop::barrier);
  }

  // Until it ends or meets a barrier.
  void run_warp(unsigned first, unsigned lanes) {
    for (;;) {
      for (unsigned i = 0; i < lanes; ++i) run_thread(first + (backwards_ ? lanes - 1 - i : i));
      for (unsigned i = 1; i < lanes; ++i) require_alike(first, first + i);
      if (threads_[first].stop != Stop::warp) return;
      if (lanes != warp_size)
        throw RunError("{}: thread {} {} without its whole warp", name_, first, describe(threads_[first]));
      WarpOperands operands;
      for (unsigned i = 0; i < lanes; ++i) operands[i] = threads_[first + i].operand;
      threads_[first].instruction(operands);
    }
  }

  // Threads that never wait all run on the same fiber.
  void run_thread(unsigned index) {
    Thread& thread = threads_[index];
    if (!thread.fiber) {
      if (idle_.empty()) idle_.push_back(std::make_unique<Fiber>());
      thread.fiber = std::move(idle_.back());
      idle_.pop_back();
      thread.fiber->assign(*body_);
    }
    place().thread.x = index;
    thread.fiber->resume();
    if (!thread.fiber->idle()) return;
    if (!thread.copies.empty()) fail("a thread ends without waiting for its cp.async");
    thread.stop = Stop::end;
    idle_.push_back(std::move(thread.fiber));
  }

  void require_alike(unsigned a, unsigned b) const {
    if (stopped_alike(threads_[a], threads_[b])) return;
    throw RunError("{}: in block {}, thread {} {}, but thread {} {}", name_, place().block.x, a,
                   describe(threads_[a]), b, describe(threads_[b]));
  }

  const char* name_ = "";
  const char* failure_ = nullptr;
  const std::function<void()>* body_ = nullptr;
  std::vector<Thread> threads_;
  std::vector<std::unique_ptr<Fiber>> idle_;
  uint64_t coins_ = 1;
  bool backwards_ = false;
};

Scheduler& scheduler() {
  static thread_local Scheduler own;
  return own;
}

void stop(Thread& thread, Stop reason, Site site) {
  thread.stop = reason;
  thread.site = site;
  thread.fiber->pause();
}

}  // namespace

void run_grid(const Launch& launch, const std::function<void()>& thread) {
  scheduler().run_grid(launch, thread);
}

void wait_for_block(Site site) { stop(scheduler().running(), Stop::barrier, site); }

void run_in_warp(Site site, void* operand, void (*instruction)(const WarpOperands&)) {
  Thread& thread = scheduler().running();
  thread.operand = operand;
  thread.instruction = instruction;
  stop(thread, Stop::warp, site);
}

uint64_t exchange_in_warp(Site site, unsigned mask, uint64_t bits, unsigned from) {
  struct Exchange {
    uint64_t given;
    unsigned from;
    uint64_t received;
  };
  if (mask != 0xffffffffU) fail_kernel("a shuffle is without its whole warp");
  Exchange exchange{bits, from, 0};
  run_in_warp(site, &exchange, [](const WarpOperands& lanes) {
    for (void* lane : lanes) {
      auto* own = static_cast<Exchange*>(lane);
      own->received = static_cast<Exchange*>(lanes[own->from])->given;
    }
  });
  return exchange.received;
}

std::vector<PendingCopy>& pending_copies() { return scheduler().running().copies; }

void fail_kernel(const char* reason) { scheduler().fail(reason); }

}  // namespace troupe::shim
