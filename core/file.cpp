#include "core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.hpp"

namespace troupe {
namespace {

int flags_for(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY;
  return O_RDWR | O_CREAT | (mode == File::Mode::replace ? O_TRUNC : 0);
}

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

File::File(int descriptor, std::filesystem::path path) : descriptor_(descriptor), path_(std::move(path)) {}

File::File(std::filesystem::path path, Mode mode) : descriptor_(-1), path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), flags_for(mode) | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw InputError("cannot open {}: {}", path_.string(), system_reason());
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::unnamed(const std::filesystem::path& folder) {
  std::string name = folder / ".troupe-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) throw InputError("cannot write in {}: {}", folder.string(), system_reason());
  ::unlink(name.c_str());
  return {descriptor, name};
}

File File::duplicate(int descriptor, std::filesystem::path label) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw RunError("cannot open {}: {}", label.string(), system_reason());
  return {copy, std::move(label)};
}

int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0)
    throw RunError("cannot read {}: {}", path_.string(), system_reason());
  return status.st_size;
}

void File::read(int64_t offset, void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t moved = ::pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved < 0) throw RunError("cannot read {}: {}", path_.string(), system_reason());
    if (moved == 0)
      throw RunError("{} ends at byte {}, short of {}", path_.string(), offset + done, offset + bytes);
    done += moved;
  }
}

void File::write(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t moved =
        ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) throw RunError("cannot write {}: {}", path_.string(), system_reason());
    done += moved;
  }
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) throw RunError("cannot write {}: {}", path_.string(), system_reason());
}

std::string read_file(const std::filesystem::path& path) {
  const File file(path, File::Mode::read);
  if (std::filesystem::is_directory(path))
    throw InputError("{} is a folder, where a file is needed", path.string());
  // A pipe has no size, so this reads to the end.
  std::string text;
  text.reserve(file.size());
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t moved = ::read(file.descriptor(), chunk.data(), chunk.size())) {
    if (moved < 0 && errno != EINTR) throw RunError("cannot read {}: {}", path.string(), system_reason());
    text.append(chunk.data(), std::max<ssize_t>(moved, 0));
  }
  return text;
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  File(path, File::Mode::replace).write(0, text.data(), std::ssize(text));
}

void sync_contents(const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
    File(entry, File::Mode::read).sync();
  File(folder, File::Mode::read).sync();
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string name = parent / "troupe-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw InputError("cannot make a temporary folder in {}: {}", parent.string(), system_reason());
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace troupe
