// JSON values as msgpack frames.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "core/error.hpp"

namespace troupe {

using Json = nlohmann::ordered_json;

struct FrameLimits {
  size_t bytes = 0;
  size_t depth = 0;
  size_t entries = 0;  // Of one map or list.
};

class FrameTooLarge : public InputError {
 public:
  using InputError::InputError;
};

// Bytes that are not UTF-8 become U+FFFD.
std::string as_utf8(std::string text);

// All text goes through as_utf8, so that any client can decode the frame.
std::string pack_json(const Json& value);

// Throws FrameTooLarge past a limit, and InputError for anything but one value that JSON could hold.
Json unpack_json(std::string_view frame, const FrameLimits& limits);

}  // namespace troupe
