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

std::array<uint8_t, 32> sha256_digest(std::string_view bytes) {
  std::array<uint8_t, 32> digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw RunError("OpenSSL cannot compute a SHA-256");
  return digest;
}

}  // namespace troupe
