#include "api/tinker/api_keys.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "api/tinker/tinker_gateway.hpp"
#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text_encoding.hpp"
#include "io/hub/sha256.hpp"

namespace troupe::tinker {
namespace {

constexpr std::string_view key_prefix = "tml-";
constexpr size_t largest_key_file = 1 << 20;
constexpr size_t longest_key = 1024;
constexpr size_t usual_key_bytes = key_prefix.size() + 64;

// Does nothing if the file exists. No other user can open it at any moment.
void create_key_file(const std::filesystem::path& path) {
  const std::string line = fmt::format("{}{}\n", key_prefix, draw_secret());
  const int created = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (created < 0 && errno == EEXIST) return;
  if (created < 0) throw InputError("cannot create {}: {}", path.string(), system_reason());
  const bool is_written =
      ::write(created, line.data(), line.size()) == std::ssize(line) && ::fsync(created) == 0;
  const std::string reason = system_reason();
  ::close(created);
  if (is_written) return;
  ::unlink(path.c_str());
  throw InputError("cannot write {}: {}", path.string(), reason);
}

}  // namespace

std::vector<std::string> read_key_lines(const std::filesystem::path& file) {
  std::istringstream lines(read_text_file(file, largest_key_file));
  std::vector<std::string> keys;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line.erase(line.find_last_not_of(" \t") + 1);
    line.erase(0, line.find_first_not_of(" \t"));
    if (line.empty() || line.starts_with('#')) continue;
    if (!line.starts_with(key_prefix)) {
      throw InputError("{}:{}: the Tinker SDK sends only keys that start with {}; put that before this one",
                       file.string(), number, key_prefix);
    }
    const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
    if (line == key_prefix || line.size() > longest_key || !std::ranges::all_of(line, is_visible)) {
      throw InputError("{}:{}: a key is {} and 1 to {} ASCII characters without spaces; put one on each line",
                       file.string(), number, key_prefix, longest_key - key_prefix.size());
    }
    if (line.size() > usual_key_bytes && line.rfind(key_prefix) == line.size() - usual_key_bytes) {
      throw InputError(
          "{}:{}: this is two keys, as when one is appended to a file without a final newline; start a new "
          "line at the last {}",
          file.string(), number, key_prefix);
    }
    keys.push_back(std::move(line));
  }
  if (keys.empty())
    throw InputError("{} has no key; put one on each line, or delete the file to get a new one",
                     file.string());
  return keys;
}

std::string draw_secret() { return random_token(32); }

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(sha256_digest(key));
}

std::optional<size_t> ApiKeys::find(std::string_view guess) const {
  const std::array<uint8_t, 32> digest = sha256_digest(guess);
  std::optional<size_t> found;
  for (size_t key = 0; key < digests_.size(); ++key) {
    if (CRYPTO_memcmp(digest.data(), digests_[key].data(), digest.size()) == 0) found = key;
  }
  return found;
}

std::string ApiKeys::owner(size_t key) const {
  return fmt::format("tinker:{:02x}", fmt::join(digests_.at(key), ""));
}

}  // namespace troupe::tinker

std::vector<std::string> troupe::read_or_create_tinker_keys(const std::filesystem::path& key_file) {
  using std::filesystem::perms;
  tinker::create_key_file(key_file);
  std::vector<std::string> keys = tinker::read_key_lines(key_file);
  std::error_code error;
  const perms mode = std::filesystem::status(key_file, error).permissions();
  if ((mode & (perms::group_all | perms::others_all)) != perms::none) {
    throw InputError("{0} has mode {1:04o}, so other users have access to its keys; run chmod 600 {0}",
                     key_file.string(), static_cast<unsigned>(mode));
  }
  return keys;
}
