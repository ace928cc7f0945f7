// The tokenizers that tests/fixtures/make_tokenizers.py writes, and changed copies of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "tests/support/files.hpp"

namespace troupe::test {

// In every family.
constexpr int32_t end_id = 0;
constexpr int32_t start_id = 1;

std::filesystem::path tokenizer_folder(std::string_view family);

// Writes the family's tokenizer.json alone, with a JSON merge patch applied, and returns the folder.
std::filesystem::path write_patched(const Scratch& scratch, std::string_view family, std::string_view patch);

// CRC-32, as in Python's zlib.
uint32_t checksum(std::string_view bytes);

std::string repeated(std::string_view text, int64_t times);

}  // namespace troupe::test
