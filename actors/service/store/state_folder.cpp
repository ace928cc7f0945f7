#include "actors/service/store/state_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "core/error.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr const char* service_lock_name = "service.lock";

// A service that has just been killed takes a moment to let go.
constexpr int lock_attempts = 100;
constexpr std::chrono::milliseconds lock_pause{20};

fs::path private_folder(const fs::path& given) {
  fs::path path = fs::absolute(given);
  std::error_code error;
  fs::create_directories(path, error);
  struct stat status {};
  if (error || ::stat(path.c_str(), &status) != 0)
    throw InputError("cannot make state_dir {}: {}", path.string(),
                     error ? error.message() : system_reason());
  if (status.st_uid != ::geteuid())
    throw InputError("state_dir {} belongs to another user; choose one of your own", path.string());
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return path;
  // Closing a folder that has other uses would surprise its owner.
  if (!fs::is_empty(path) && !fs::exists(path / service_lock_name)) {
    throw InputError(
        "state_dir {0} is open to other users, who could run jobs as you; name a new folder, or run `chmod "
        "700 {0}`",
        path.string());
  }
  fs::permissions(path, fs::perms::owner_all);
  return path;
}

bool try_lock(const File& file) {
  if (::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  throw InputError("cannot lock {}: {}; put state_dir on a local disk", file.path().string(),
                   system_reason());
}

}  // namespace

StateFolder::StateFolder(const fs::path& path)
    : path_(private_folder(path)),
      service_lock_(path_ / service_lock_name, File::Mode::update),
      ranks_lock_(path_ / "ranks.lock", File::Mode::update) {
  for (int attempt = 1; !try_lock(service_lock_); ++attempt) {
    if (attempt == lock_attempts)
      throw InputError("another service is running on state_dir {}; stop it, or choose another folder",
                       path_.string());
    std::this_thread::sleep_for(lock_pause);
  }
}

bool StateFolder::lock_ranks() {
  if (!has_ranks_lock_) has_ranks_lock_ = try_lock(ranks_lock_);
  return has_ranks_lock_;
}

}  // namespace troupe::service
