#include "io/hub/model_cache.hpp"

#include <sys/file.h>

#include <cerrno>
#include <sstream>
#include <system_error>
#include <thread>

#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model, bool is_dataset) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return (is_dataset ? "datasets--" : "models--") + model;
}

// Has `make` write a file in a folder of its own under `parent`, then moves it to `path`.
void publish(const fs::path& parent, const fs::path& path, const std::function<void(const fs::path&)>& make) {
  fs::create_directories(path.parent_path());
  const TemporaryFolder staging(parent);
  make(staging.path() / "file");
  fs::rename(staging.path() / "file", path);
}

// A cache that cannot be written is no fault of the request.
File open_lock(const fs::path& path) {
  try {
    return {path, File::Mode::update};
  } catch (const InputError& error) {
    throw RunError("{}", error.what());
  }
}

}  // namespace

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

ModelCache::ModelCache(const fs::path& cache, const std::string& name, bool is_dataset)
    : folder_(cache / folder_name(name, is_dataset)),
      locks_(cache / ".locks" / folder_name(name, is_dataset)) {}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path reference = folder_ / "refs" / revision;
  if (!is_file(reference)) return std::nullopt;
  std::string commit = read_input_file(reference);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

void ModelCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  publish(folder_, folder_ / "refs" / revision, [&](const fs::path& staged) { write_file(staged, commit); });
}

bool ModelCache::has(const std::string& commit, const std::string& file) const {
  return is_file(snapshot(commit) / file);
}

void ModelCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const fs::path path = snapshot(commit) / file;
  publish(folder_, path, [&](const fs::path& staged) {
    std::error_code no_links;
    fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), staged, no_links);
    if (no_links) fs::copy_file(blob(etag), staged);
  });
}

bool ModelCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

void ModelCache::mark_absent(const std::string& commit, const std::string& file) const {
  const fs::path mark = folder_ / ".no_exist" / commit / file;
  try {
    fs::create_directories(mark.parent_path());
    write_file(mark, "");
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    // The mark only saves a request, and a cache that is whole may be read-only.
  }
}

std::optional<std::vector<std::string>> ModelCache::listing(const std::string& commit) const {
  const fs::path path = folder_ / ".listings" / commit;
  if (!is_file(path)) return std::nullopt;
  std::istringstream names(read_input_file(path));
  std::vector<std::string> files;
  for (std::string name; std::getline(names, name, '\0');) files.push_back(name);
  return files;
}

void ModelCache::set_listing(const std::string& commit, const std::vector<std::string>& files) const {
  std::string names;
  for (const std::string& name : files) names += name + '\0';
  publish(folder_, folder_ / ".listings" / commit,
          [&](const fs::path& staged) { write_file(staged, names); });
}

ModelCache::Lock ModelCache::lock(const std::string& etag, const std::function<void()>& on_wait) const {
  fs::create_directories(locks_);
  Lock lock{open_lock(locks_ / (etag + ".lock"))};
  while (::flock(lock.locked.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  const fs::path claim = locks_ / (etag + ".claim");
  for (lock.claim = ClaimFile::take(claim); !lock.claim; lock.claim = ClaimFile::take(claim)) on_wait();
  return lock;
}

}  // namespace troupe
