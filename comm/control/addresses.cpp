#include "comm/control/addresses.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

std::string text_of(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::string resolve_address(const std::string& host) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &wanted, &found); error != 0) {
    throw InputError("cannot find an IPv4 address for machine 0's host {}: {}; give one as main_process_ip",
                     host, ::gai_strerror(error));
  }
  sockaddr_in address{};
  std::memcpy(&address, found->ai_addr, sizeof address);
  ::freeaddrinfo(found);
  return text_of(address);
}

std::string own_address_towards(const std::string& address) {
  if (is_loopback(address)) return "127.0.0.1";
  sockaddr_in end{.sin_family = AF_INET, .sin_port = htons(9)};
  ::inet_pton(AF_INET, address.c_str(), &end.sin_addr);
  auto* generic = reinterpret_cast<sockaddr*>(&end);
  socklen_t size = sizeof end;
  // Connecting a datagram socket only chooses its route.
  const int probe = ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool routed =
      probe >= 0 && ::connect(probe, generic, size) == 0 && ::getsockname(probe, generic, &size) == 0;
  const std::string reason = system_reason();
  if (probe >= 0) ::close(probe);
  if (!routed) throw RunError("this host has no route to {}: {}; check main_process_ip", address, reason);
  return text_of(end);
}

}  // namespace troupe
