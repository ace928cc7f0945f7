// Writes a row's tokens for a person to read.
#pragma once

#include <string>
#include <string_view>

#include "io/data/dataset.hpp"

namespace troupe {

class Tokenizer;

// What goes around each run of trained tokens.
struct Marks {
  std::string_view open;
  std::string_view close;
};

constexpr Marks plain_marks{"[[", "]]"};
constexpr Marks colour_marks{"\x1B[4;32m", "\x1B[0m"};

// Shows ids if there is no tokenizer.
std::string marked_text(const EncodedRow& row, const Tokenizer* tokenizer, Marks marks);

}  // namespace troupe
