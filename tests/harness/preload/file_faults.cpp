// Preloaded into the program, to make its file system misbehave. tests/harness/program.hpp names the
// variables.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

namespace {

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing in the program changes its environment.
const char* variable(const char* name) { return std::getenv(name); }

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

bool is_disk_full() {
  const char* flag = variable("FAULT_DISK_FULL_WHILE");
  return flag != nullptr && ::access(flag, F_OK) == 0;
}

bool is_snapshot(int descriptor) {
  std::array<char, 64> name{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return ::readlink(link.c_str(), name.data(), name.size() - 1) > 0 &&
         std::strncmp(name.data(), "/memfd:", 7) == 0 && std::strstr(name.data(), "snapshot") != nullptr;
}

// Not at every write, so that the pause falls anywhere in a snapshot.
void hold_if_snapshot(int descriptor) {
  static std::atomic<long> count = 0;
  const char* flag = variable("FAULT_HOLD_SNAPSHOTS_WHILE");
  if (flag == nullptr || ++count % 7 != 0 || ::access(flag, F_OK) != 0 || !is_snapshot(descriptor)) return;
  ::close(::creat(variable("FAULT_HOLD_SIGN"), 0600));
  while (::access(flag, F_OK) == 0) ::usleep(1000);
}

// Only once in all of a job's processes: the one that removes the flag does it.
void lose_after_sync(int descriptor) {
  namespace fs = std::filesystem;
  const char* flag = variable("FAULT_LOSE_ONCE");
  if (flag == nullptr) return;
  std::error_code ignored;
  const fs::path synced = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
  if (synced.string().ends_with(variable("FAULT_LOSE_AFTER_SYNC_OF")) && ::unlink(flag) == 0)
    fs::remove_all(synced.parent_path() / variable("FAULT_LOSE"), ignored);
}

}  // namespace

// The labels give each the system's name, without a second declaration of that.
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_fsync(int descriptor) asm("fsync");
int faulty_flock(int descriptor, int operation) asm("flock");
int faulty_fallocate(int descriptor, off_t offset, off_t bytes) asm("posix_fallocate");
ssize_t faulty_pwrite(int descriptor, const void* data, size_t bytes, off_t offset) asm("pwrite");

int faulty_rename(const char* from, const char* to) {
  static std::atomic<long> count = 0;
  const char* fatal = variable("FAULT_KILL_AT_RENAME");
  if (fatal != nullptr && ++count == std::strtol(fatal, nullptr, 10)) ::kill(::getpid(), SIGKILL);
  const char* robbed = variable("FAULT_LOSE_MANIFEST_OF");
  if (robbed != nullptr && std::string(to).ends_with(robbed))
    ::unlink((std::string(from) + "/manifest.json").c_str());
  return real<decltype(faulty_rename)>("rename")(from, to);
}

int faulty_fsync(int descriptor) {
  lose_after_sync(descriptor);
  return real<decltype(faulty_fsync)>("fsync")(descriptor);
}

int faulty_flock(int descriptor, int operation) {
  const char* error = variable("FAULT_FLOCK_ERRNO");
  if (error == nullptr) return real<decltype(faulty_flock)>("flock")(descriptor, operation);
  errno = static_cast<int>(std::strtol(error, nullptr, 10));
  return errno == 0 ? 0 : -1;
}

int faulty_fallocate(int descriptor, off_t offset, off_t bytes) {
  return is_disk_full() ? ENOSPC
                        : real<decltype(faulty_fallocate)>("posix_fallocate")(descriptor, offset, bytes);
}

// Bytes that a file has already can still be written. No caller of pwrite uses the file's own offset.
ssize_t faulty_pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  hold_if_snapshot(descriptor);
  if (is_disk_full() && offset + static_cast<off_t>(bytes) > ::lseek(descriptor, 0, SEEK_END)) {
    errno = ENOSPC;
    return -1;
  }
  return real<decltype(faulty_pwrite)>("pwrite")(descriptor, data, bytes, offset);
}
