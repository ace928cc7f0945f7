// SHA-256, by which the hub names large files.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "core/file.hpp"

struct evp_md_ctx_st;

namespace troupe {

// For bytes that come in pieces.
class Sha256 {
 public:
  Sha256();

  void add(const void* data, int64_t bytes);

  // In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// In lower-case hexadecimal.
std::string sha256_of(const File& file);

std::array<uint8_t, 32> sha256_digest(std::string_view bytes);

}  // namespace troupe
