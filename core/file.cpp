#include "core/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>
#include <system_error>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int writer_patience_seconds = 2;

int flags_for(const std::filesystem::path& path, File::Mode mode) {
  if (mode != File::Mode::read) return O_RDWR | O_CREAT | (mode == File::Mode::replace ? O_TRUNC : 0);
  // Opening a pipe would otherwise wait for a writer, perhaps for ever.
  std::error_code ignored;
  return std::filesystem::is_fifo(path, ignored) ? O_RDONLY | O_NONBLOCK : O_RDONLY;
}

// Gives a writer time to come, and returns whether one was heard from. Reads then wait for a writer that has
// the pipe open, however slow it is, and end at once without one.
bool await_writer(const File& pipe) {
  pollfd wanted{.fd = pipe.descriptor(), .events = POLLIN};
  int ready = -1;
  do {
    ready = ::poll(&wanted, 1, writer_patience_seconds * 1000);
  } while (ready < 0 && errno == EINTR);
  ::fcntl(pipe.descriptor(), F_SETFL, 0);
  return ready > 0;
}

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

bool is_about_missing_file(const std::exception& error) {
  const auto* of_system = dynamic_cast<const std::system_error*>(&error);
  return dynamic_cast<const MissingFile*>(&error) != nullptr ||
         (of_system != nullptr && of_system->code() == std::errc::no_such_file_or_directory);
}

File::File(int descriptor, std::filesystem::path path) : descriptor_(descriptor), path_(std::move(path)) {}

File::File(std::filesystem::path path, Mode mode) : descriptor_(-1), path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), flags_for(path_, mode) | O_CLOEXEC, 0666);
  if (descriptor_ < 0 && errno == ENOENT)
    throw MissingFile("cannot open {}: {}", path_.string(), system_reason());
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

File File::in_memory(const char* label) {
  const int descriptor = ::memfd_create(label, MFD_CLOEXEC);
  if (descriptor < 0) throw RunError("cannot open {}: {}", label, system_reason());
  return {descriptor, label};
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

void File::reserve(int64_t bytes) const {
  int error = EINTR;
  while (error == EINTR) error = ::posix_fallocate(descriptor_, 0, bytes);
  // Some file systems cannot reserve space, and report a full disk only on writing.
  if (error == EOPNOTSUPP || error == EINVAL) error = ::ftruncate(descriptor_, bytes) == 0 ? 0 : errno;
  if (error != 0) {
    throw RunError("cannot reserve {} bytes for {}: {}; free some space or save elsewhere", bytes,
                   path_.string(), std::generic_category().message(error));
  }
}

std::string File::stamp() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0)
    throw RunError("cannot read {}: {}", path_.string(), system_reason());
  return fmt::format("{} {}.{} ", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) throw RunError("cannot write {}: {}", path_.string(), system_reason());
}

void for_each_block(const File& file, const std::function<void(std::span<const std::byte>)>& take) {
  constexpr int64_t block_bytes = 1 << 20;
  const int64_t size = file.size();
  std::vector<std::byte> block;
  for (int64_t done = 0; done < size; done += block_bytes) {
    block.resize(std::min(size - done, block_bytes));
    file.read(done, block.data(), std::ssize(block));
    take(block);
  }
}

std::string read_file(const std::filesystem::path& path, size_t most_bytes) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (is_directory(status)) throw InputError("{} is a folder, where a file is needed", path.string());
  if (is_other(status) && !is_fifo(status) && path != "/dev/null")
    throw InputError("{} is a device or a socket, where a file is needed", path.string());
  const auto check_size = [&](size_t bytes) {
    if (bytes > most_bytes) {
      throw InputError("{} has more than {} bytes, the limit for such a file; check that it is the right one",
                       path.string(), most_bytes);
    }
  };
  const File file(path, File::Mode::read);
  check_size(file.size());
  const bool is_silent_pipe = is_fifo(status) && !await_writer(file);

  // A pipe has no size, so this reads to the end.
  std::string text;
  text.reserve(file.size());
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t moved = ::read(file.descriptor(), chunk.data(), chunk.size())) {
    if (moved < 0 && errno != EINTR) throw RunError("cannot read {}: {}", path.string(), system_reason());
    text.append(chunk.data(), std::max<ssize_t>(moved, 0));
    check_size(text.size());
  }
  if (is_silent_pipe && text.empty()) {
    throw InputError(
        "{} is a pipe to which nothing wrote within {} s; start its writer first, or name a file",
        path.string(), writer_patience_seconds);
  }
  return text;
}

std::string read_file(const std::filesystem::path& path) {
  return read_file(path, std::numeric_limits<size_t>::max());
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  File(path, File::Mode::replace).write(0, text.data(), std::ssize(text));
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  const File draft(path.string() + ".new", File::Mode::replace);
  draft.write(0, text.data(), std::ssize(text));
  draft.sync();
  std::filesystem::rename(draft.path(), path);
  File(std::filesystem::absolute(path).parent_path(), File::Mode::read).sync();
}

void write_files(const std::filesystem::path& folder, const FolderContents& files) {
  for (const auto& [name, bytes] : files) {
    std::filesystem::create_directories((folder / name).parent_path());
    write_file(folder / name, bytes);
  }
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
