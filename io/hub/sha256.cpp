#include "io/hub/sha256.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "core/error.hpp"

namespace troupe {
namespace {

void check_digest(bool succeeded) {
  if (!succeeded) throw RunError("OpenSSL cannot compute a SHA-256");
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_digest(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(const void* data, int64_t bytes) {
  check_digest(EVP_DigestUpdate(context_.get(), data, bytes) == 1);
}

std::string Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  check_digest(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256_of(const File& file) {
  Sha256 hash;
  for_each_block(file, [&](std::span<const std::byte> block) { hash.add(block.data(), std::ssize(block)); });
  return hash.finish();
}

std::array<uint8_t, 32> sha256_digest(std::string_view bytes) {
  std::array<uint8_t, 32> digest{};
  check_digest(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

}  // namespace troupe
