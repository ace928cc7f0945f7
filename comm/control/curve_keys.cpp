#include "comm/control/curve_keys.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

constexpr size_t key_length = 40;
constexpr uintmax_t most_certificate_bytes = 1 << 16;

using KeyText = std::array<char, key_length + 1>;

// From a line such as `    public-key = "..."`. Z85 has no quotes.
std::string value_in(const std::string& text, std::string_view name) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line.erase(0, line.find_first_not_of(" \t"));
    const size_t opening = line.find_first_of("\"'");
    if (line.starts_with(name) && opening != std::string::npos)
      return line.substr(opening + 1, line.find_last_of("\"'") - opening - 1);
  }
  return "";
}

}  // namespace

CurveKeys make_curve_keys() {
  KeyText shown{};
  KeyText secret{};
  if (zmq_curve_keypair(shown.data(), secret.data()) != 0)
    throw RunError("cannot make keys: {}", zmq_strerror(zmq_errno()));
  return {shown.data(), secret.data()};
}

bool is_curve_key(std::string_view text) {
  std::array<uint8_t, 32> bytes{};
  const auto is_printable = [](char letter) { return letter > ' ' && letter <= '~'; };
  return text.size() == key_length && std::all_of(text.begin(), text.end(), is_printable) &&
         zmq_z85_decode(bytes.data(), std::string(text).c_str()) != nullptr;
}

CurveKeys read_certificate(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw InputError("cannot read the key file {}: {}", path.string(), error.message());
  const std::string text = size <= most_certificate_bytes ? read_file(path) : "";
  CurveKeys keys{value_in(text, "public-key"), value_in(text, "secret-key")};
  if (!is_curve_key(keys.public_key) || (!keys.secret_key.empty() && !is_curve_key(keys.secret_key)))
    throw InputError("{} is not a ZeroMQ certificate; `troupe keys NAME` makes one", path.string());
  return keys;
}

CurveKeys read_secret_certificate(const std::filesystem::path& path) {
  CurveKeys keys = read_certificate(path);
  if (keys.secret_key.empty())
    throw InputError("{} has no secret key; name the file that ends in .key_secret", path.string());
  KeyText derived{};
  if (zmq_curve_public(derived.data(), keys.secret_key.c_str()) != 0 || keys.public_key != derived.data())
    throw InputError("the two keys in {} are not a pair; `troupe keys NAME` makes one", path.string());
  return keys;
}

void write_certificate(const std::filesystem::path& path, const CurveKeys& keys) {
  const bool is_secret = !keys.secret_key.empty();
  std::string text =
      fmt::format("# A ZeroMQ CURVE certificate. {}\n\nmetadata\ncurve\n    public-key = \"{}\"\n",
                  is_secret ? "Keep it to yourself." : "It is public.", keys.public_key);
  if (is_secret) text += fmt::format("    secret-key = \"{}\"\n", keys.secret_key);
  const int descriptor =
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_secret ? 0600 : 0644);
  if (descriptor < 0)
    throw InputError("cannot create {}: {}; choose another name", path.string(), system_reason());
  const File file = File::duplicate(descriptor, path);
  ::close(descriptor);
  file.write(0, text.data(), std::ssize(text));
  file.sync();
}

}  // namespace troupe
