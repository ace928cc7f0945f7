#include "tests/standin/libraries/board.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <system_error>

namespace troupe::standin {
namespace {

// The contents of a unique id.
struct Address {
  uint64_t identity;
  pid_t process;
  int descriptor;
};

[[noreturn]] void throw_system_error(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

void* map(int descriptor, size_t bytes) {
  // Mapping past the end of some other file, which took over the descriptor, would fault on the first read.
  if (::lseek(descriptor, 0, SEEK_END) != static_cast<off_t>(bytes)) return nullptr;
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

struct Board::Shared {
  uint64_t identity;
  pthread_mutex_t mutex;
  bool descriptor_adopted;
  Seats seats;
  alignas(64) std::array<std::array<std::byte, tray_bytes>, 2 * most_gpus> trays;
};

ncclUniqueId Board::create() {
  const int descriptor = ::memfd_create("stand-in communicator", MFD_CLOEXEC);
  if (descriptor < 0 || ::ftruncate(descriptor, sizeof(Shared)) != 0) throw_system_error("creating a board");
  auto* shared = static_cast<Shared*>(map(descriptor, sizeof(Shared)));
  if (shared == nullptr) throw_system_error("mapping a board");

  std::random_device entropy;
  const Address address{uint64_t{entropy()} << 32 | entropy(), ::getpid(), descriptor};
  shared->identity = address.identity;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&shared->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  ::munmap(shared, sizeof(Shared));

  ncclUniqueId id{};
  std::memcpy(id.internal, &address, sizeof address);
  return id;
}

Board::Board(const ncclUniqueId& id) {
  Address address{};
  std::memcpy(&address, id.internal, sizeof address);
  const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) throw_system_error("reaching the member that made the unique id");
  shared_ = static_cast<Shared*>(map(descriptor, sizeof(Shared)));
  ::close(descriptor);
  if (shared_ == nullptr || shared_->identity != address.identity) {
    if (shared_ != nullptr) ::munmap(shared_, sizeof(Shared));
    throw std::system_error(ESTALE, std::generic_category(), "using an old unique id");
  }
  identity_ = address.identity;
  with_seats([&](Seats&) {
    if (address.process == ::getpid() && !std::exchange(shared_->descriptor_adopted, true))
      descriptor_ = address.descriptor;
  });
}

Board::~Board() {
  ::munmap(shared_, sizeof(Shared));
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::byte* Board::tray(int member, int64_t round) { return shared_->trays[2 * member + round % 2].data(); }

pthread_mutex_t* Board::lock() {
  // A rank that is killed may hold it.
  if (pthread_mutex_lock(&shared_->mutex) == EOWNERDEAD) pthread_mutex_consistent(&shared_->mutex);
  return &shared_->mutex;
}

Seats& Board::seats() { return shared_->seats; }

}  // namespace troupe::standin
