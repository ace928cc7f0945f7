// CURVE keys, as 40 characters of Z85, and the ZeroMQ certificate files that hold them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe {

struct CurveKeys {
  std::string public_key;
  std::string secret_key;  // Empty in a public certificate.
};

CurveKeys make_curve_keys();
bool is_curve_key(std::string_view text);

// Each throws InputError. read_secret_certificate also requires a secret key that matches the public key.
CurveKeys read_certificate(const std::filesystem::path& path);
CurveKeys read_secret_certificate(const std::filesystem::path& path);

// Only its owner can read a file that has a secret. Throws InputError if the file exists.
void write_certificate(const std::filesystem::path& path, const CurveKeys& keys);

}  // namespace troupe
