#include "tests/standin/libraries/memory.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <string_view>

#include "core/buffer.hpp"

namespace troupe::standin {
namespace {

// The pages of an allocation: a guard, its own, and another guard.
struct Layout {
  explicit Layout(size_t bytes)
      : page(::sysconf(_SC_PAGESIZE)),
        usable(round_up(static_cast<int64_t>(bytes), page)),
        offset(page + usable - round_up(static_cast<int64_t>(bytes), buffer_alignment)) {}

  int64_t total() const { return usable + 2 * page; }

  int64_t page;
  int64_t usable;
  int64_t offset;
};

struct sigaction earlier_handler;

// The access faults again on return, under the earlier handler.
void explain_fault(int signal, siginfo_t* fault, void* /*context*/) {
  constexpr std::string_view text = "CUDA stand-in: the host touched device memory\n";
  if (fault->si_code == SEGV_PKUERR) std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
  ::sigaction(signal, &earlier_handler, nullptr);
  if (fault->si_code <= 0) ::raise(signal);
}

}  // namespace

// Other threads start with no rights to a new key.
Allocations::Allocations() : key_(::pkey_alloc(0, PKEY_DISABLE_ACCESS)) {
  if (key_ < 0) return;
  struct sigaction handler {};
  handler.sa_sigaction = explain_fault;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ::sigaction(SIGSEGV, &handler, &earlier_handler);
}

void* Allocations::allocate(size_t bytes, int gpu, bool pinned) {
  const Layout layout(bytes);
  void* mapping = ::mmap(nullptr, layout.total(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::byte* pages = static_cast<std::byte*>(mapping) + layout.page;
  if (::mprotect(pages, layout.usable, PROT_READ | PROT_WRITE) != 0) {
    ::munmap(mapping, layout.total());
    return nullptr;
  }
  std::memset(pages, 0xff, layout.usable);
  if (!pinned && key_ >= 0) ::pkey_mprotect(pages, layout.usable, PROT_READ | PROT_WRITE, key_);
  std::byte* data = static_cast<std::byte*>(mapping) + layout.offset;
  ASAN_POISON_MEMORY_REGION(pages, layout.usable);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  by_address_[data] = {data, bytes, gpu, pinned};
  return data;
}

void Allocations::release(const Allocation& allocation) {
  const Layout layout(allocation.bytes);
  std::byte* data = allocation.data;
  ASAN_UNPOISON_MEMORY_REGION(data - layout.offset, layout.total());
  ::munmap(data - layout.offset, layout.total());
  by_address_.erase(data);
}

const Allocation* Allocations::find(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto after = by_address_.upper_bound(byte);
  if (after == by_address_.begin()) return nullptr;
  const Allocation& candidate = std::prev(after)->second;
  return byte <= candidate.data + candidate.bytes ? &candidate : nullptr;
}

size_t Allocations::device_bytes(int gpu) const {
  size_t bytes = 0;
  for (const auto& [address, allocation] : by_address_)
    if (allocation.gpu == gpu && !allocation.pinned) bytes += allocation.bytes;
  return bytes;
}

void Allocations::admit_this_thread() const {
  if (key_ >= 0) ::pkey_set(key_, 0);
}

}  // namespace troupe::standin
