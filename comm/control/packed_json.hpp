// JSON values as msgpack frames.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/json.hpp"

namespace troupe {

struct FrameLimits {
  size_t bytes = 0;
  size_t depth = 0;
  size_t entries = 0;  // Of one map or list.
  size_t list_entries = entries;
  size_t values = SIZE_MAX;  // In the whole frame.
  bool takes_binaries = false;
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

// The first entries of a frame's outer map, as far as they can be read, with nothing inside its maps, lists
// and binaries. It refuses nothing, so it finds the tag of a frame that is cut or malformed.
Json unpack_outline(std::string_view frame);

// Lists of numbers travel as lists, or as little-endian binaries of int32 or float32.
Json binary_of(const std::vector<int32_t>& numbers);
Json binary_of(const std::vector<float>& numbers);

// Each gives nothing for a value that is neither.
std::optional<std::vector<int64_t>> integers_in(const Json& value);
std::optional<std::vector<float>> floats_in(const Json& value);

}  // namespace troupe
