#include "io/hub/sha256.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "core/error.hpp"

namespace troupe {

std::string sha256_of(const File& file) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) throw RunError("OpenSSL cannot compute the SHA-256 of {}", file.path().string());
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1);

  std::vector<char> buffer(1 << 20);
  const int64_t size = file.size();
  for (int64_t done = 0; done < size; done += std::ssize(buffer)) {
    const int64_t bytes = std::min<int64_t>(size - done, std::ssize(buffer));
    file.read(done, buffer.data(), bytes);
    check(EVP_DigestUpdate(context.get(), buffer.data(), bytes) == 1);
  }
  std::array<unsigned char, 32> digest{};
  check(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace troupe
