// Each parser that troupe has of its own, as a function of arbitrary bytes.
#pragma once

#include <string_view>

namespace troupe::test {

// The parsers are named as the folders in tests/fixtures/hostile are. Returns whether the bytes were taken,
// and not refused. Any other outcome is a fault.
bool parses(std::string_view parser, std::string_view bytes);

}  // namespace troupe::test
