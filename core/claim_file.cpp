#include "core/claim_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>

#include "core/error.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// The same for all processes that know each other by the same ids.
std::string process_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return boot + fs::read_symlink("/proc/self/ns/pid", unknown).string();
}

bool holder_has_ended(const fs::path& path) {
  std::string space;
  pid_t process = 0;
  if (!(std::ifstream(path) >> space >> process) || space != process_space() || process <= 0) return false;
  if (::kill(process, 0) != 0) return errno == ESRCH;
  // An orphan stays a zombie where nothing reaps it.
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  return status.find(") Z ") != std::string::npos;
}

// Nothing if the file is there already.
std::optional<File> create(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) return std::nullopt;
  if (descriptor < 0) throw RunError("cannot make {}: {}", path.string(), system_reason());
  // On a full disk the file stays empty, and only a later takeover is slower.
  ::dprintf(descriptor, "%s %d\n", process_space().c_str(), ::getpid());
  File file = File::duplicate(descriptor, path);
  ::close(descriptor);
  return file;
}

// Opening makes a network file system ask its server. Empty if the file is gone.
std::string stamp_of(const fs::path& path) {
  try {
    return File(path, File::Mode::read).stamp();
  } catch (const std::runtime_error&) {
    return "";
  }
}

bool is_abandoned(const fs::path& path, int64_t beats) {
  constexpr int looks_in_a_beat = 10;
  const std::string first = stamp_of(path);
  for (int64_t look = 0; look < beats * looks_in_a_beat && !holder_has_ended(path); ++look) {
    std::this_thread::sleep_for(Metronome::interval / looks_in_a_beat);
    const std::string now = stamp_of(path);
    if (now.empty()) return true;
    if (now != first) return false;
  }
  return true;
}

}  // namespace

std::unique_ptr<ClaimFile> ClaimFile::take(const fs::path& path, int64_t beats_watched) {
  std::optional<File> file = create(path);
  if (!file && is_abandoned(path, beats_watched)) {
    ::unlink(path.c_str());
    file = create(path);
  }
  return std::unique_ptr<ClaimFile>(file ? new ClaimFile(std::move(*file)) : nullptr);
}

ClaimFile::ClaimFile(File file) : file_(std::move(file)) {
  toucher_.emplace([this] { is_held(); });
}

ClaimFile::~ClaimFile() {
  toucher_.reset();
  std::error_code ignored;
  if (fs::exists(file_.path(), ignored) && is_held()) ::unlink(file_.path().c_str());
}

bool ClaimFile::is_held() {
  const std::lock_guard lock(mutex_);
  struct stat named {};
  if (::stat(file_.path().c_str(), &named) != 0) {
    try {
      fs::create_directories(file_.path().parent_path());
      std::optional<File> again = create(file_.path());
      if (again) file_ = std::move(*again);
      return again.has_value();
    } catch (const std::runtime_error&) {
      return true;  // Nobody else can have made it either.
    }
  }
  struct stat own {};
  ::futimens(file_.descriptor(), nullptr);
  return ::fstat(file_.descriptor(), &own) == 0 && own.st_ino == named.st_ino;
}

}  // namespace troupe
