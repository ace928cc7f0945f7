// IPv4 addresses, as dotted text.
#pragma once

#include <string>

namespace troupe {

inline bool is_loopback(const std::string& address) { return address.starts_with("127."); }

std::string host_name();

// Takes a name or an address. Throws InputError.
std::string resolve_address(const std::string& host);

// The address from which this host would reach that one. It sends nothing. Throws RunError.
std::string own_address_towards(const std::string& address);

}  // namespace troupe
