#include "api/dashboard/access.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <sys/random.h>

#include <array>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe::dashboard {
namespace {

namespace fs = std::filesystem;

constexpr size_t token_bytes = 16;

std::string draw_token() {
  std::array<uint8_t, token_bytes> bytes{};
  if (::getentropy(bytes.data(), bytes.size()) != 0)
    throw RunError("cannot draw a token: {}", system_reason());
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace

Token::Token(const fs::path& file) : text_(draw_token()) {
  if (file.empty()) return;
  const File kept(file, File::Mode::update);
  if (kept.size() == 0) {
    fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
    kept.write(0, text_.data(), std::ssize(text_));
    return;
  }
  text_ = read_file(file);
  if (text_.ends_with('\n')) text_.pop_back();
  if (text_.size() != 2 * token_bytes || text_.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InputError("{} does not hold a token of {} hexadecimal digits; delete it to get a new one",
                     file.string(), 2 * token_bytes);
  }
}

bool Token::matches(std::string_view guess) const {
  return guess.size() == text_.size() && CRYPTO_memcmp(guess.data(), text_.data(), text_.size()) == 0;
}

bool names_loopback(std::string_view host) {
  const size_t last = host.find_last_not_of("0123456789");
  if (last != std::string_view::npos && host[last] == ':') host = host.substr(0, last);
  return host == "127.0.0.1" || host == "localhost" || host == "[::1]";
}

}  // namespace troupe::dashboard
