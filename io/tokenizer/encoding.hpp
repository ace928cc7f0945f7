// What a tokenizer makes of text, where the ids alone are not enough.
#pragma once

#include <cstdint>
#include <vector>

#include "core/partition.hpp"

namespace troupe {

struct Encoding {
  std::vector<int32_t> ids;
  // The bytes of the given text that each token came from, in order. They are whole characters, so tokens
  // that divide a character share it. A token of the post-processor has an empty span.
  std::vector<Range> spans;
};

// One or two texts as a classifier's input.
struct Segments {
  std::vector<int32_t> ids;
  std::vector<int32_t> types;  // transformers' token_type_ids.
  bool truncated = false;
};

}  // namespace troupe
