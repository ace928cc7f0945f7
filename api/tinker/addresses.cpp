#include "api/tinker/addresses.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "api/tinker/api_keys.hpp"
#include "core/error.hpp"

namespace troupe::tinker {
namespace {

std::vector<std::string_view> split_at(char mark, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(mark); end != std::string_view::npos; end = text.find(mark)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::optional<uint64_t> whole_number(std::string_view digits, int base = 10) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '%') {
      decoded += text[at];
      continue;
    }
    const std::optional<uint64_t> byte = whole_number(text.substr(at + 1, 2), 16);
    if (!byte || at + 2 >= text.size())
      throw InputError("a % in the path lacks its two digits; write it as %25");
    decoded += static_cast<char>(*byte);
    at += 2;
  }
  return decoded;
}

}  // namespace

std::vector<std::string> path_segments(std::string_view path) {
  std::vector<std::string> segments;
  for (const std::string_view part : split_at('/', path)) segments.push_back(percent_decoded(part));
  return segments;
}

int64_t query_count(std::string_view query, std::string_view name, int64_t absent) {
  for (const std::string_view parameter : split_at('&', query)) {
    const std::vector<std::string_view> sides = split_at('=', parameter);
    if (sides[0] != name) continue;
    const std::optional<uint64_t> count = sides.size() == 2 ? whole_number(sides[1]) : std::nullopt;
    if (!count || *count > INT32_MAX) throw InputError("{} must be a number from 0 to {}", name, INT32_MAX);
    return static_cast<int64_t>(*count);
  }
  return absent;
}

std::string checked_host(const std::string& host) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view(".-_:[]").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (host.empty() || host.size() > 270 || !std::ranges::all_of(host, is_plain))
    throw InputError("the Host header must be the service's name or address, and its port");
  return host;
}

LinkSigner::LinkSigner() : secret_(draw_secret()) {}

std::string LinkSigner::signature(std::string_view text) const {
  std::array<uint8_t, 32> code{};
  const uint8_t* written =
      HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(), code.data(), nullptr);
  TROUPE_ASSERT(written != nullptr);
  return fmt::format("{:02x}", fmt::join(code, ""));
}

std::string LinkSigner::token(const Grant& grant) const {
  std::string text = fmt::format("{}.{}.", grant.key, grant.expires);
  for (const char byte : grant.save) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return text + "." + signature(text);
}

std::optional<Grant> LinkSigner::grant(std::string_view token, int64_t now) const {
  const std::vector<std::string_view> parts = split_at('.', token);
  if (parts.size() != 4) return std::nullopt;
  const std::string right = signature(token.substr(0, token.rfind('.')));
  if (parts[3].size() != right.size() || CRYPTO_memcmp(parts[3].data(), right.data(), right.size()) != 0)
    return std::nullopt;
  Grant granted{whole_number(parts[0]).value(), static_cast<int64_t>(whole_number(parts[1]).value())};
  for (size_t at = 0; at < parts[2].size(); at += 2)
    granted.save += static_cast<char>(whole_number(parts[2].substr(at, 2), 16).value());
  return now < granted.expires ? std::optional(granted) : std::nullopt;
}

}  // namespace troupe::tinker
