// The addresses of the Tinker gateway: paths and queries, and the signed links by which a save's files are
// fetched without a key.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::tinker {

// What lies between the slashes, percent-decoded. Throws InputError.
std::vector<std::string> path_segments(std::string_view path);

// Throws InputError unless the parameter is absent, or a number from 0 to 2^31 - 1.
int64_t query_count(std::string_view query, std::string_view name, int64_t absent);

// Throws InputError unless a Host header is a name or an address, with or without a port.
std::string checked_host(const std::string& host);

struct Grant {
  size_t key = 0;       // Its place in the key file.
  int64_t expires = 0;  // In seconds since 1970.
  std::string save;

  bool operator==(const Grant&) const = default;
};

// It keeps no list of its tokens, and they end with it.
class LinkSigner {
 public:
  LinkSigner();

  // It has only digits, letters and dots.
  std::string token(const Grant& grant) const;

  // Empty for a token that is forged or has expired.
  std::optional<Grant> grant(std::string_view token, int64_t now) const;

 private:
  std::string signature(std::string_view text) const;

  std::string secret_;
};

}  // namespace troupe::tinker
