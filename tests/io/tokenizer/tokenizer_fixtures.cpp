#include "tests/io/tokenizer/tokenizer_fixtures.hpp"

#include <nlohmann/json.hpp>

namespace troupe::test {

std::filesystem::path tokenizer_folder(std::string_view family) { return fixture("tokenizers") / family; }

std::filesystem::path write_patched(const Scratch& scratch, std::string_view family, std::string_view patch) {
  nlohmann::json description = nlohmann::json::parse(read_file(tokenizer_folder(family) / "tokenizer.json"));
  description.merge_patch(nlohmann::json::parse(patch));
  return scratch.write("tokenizer.json", description.dump()).parent_path();
}

uint32_t checksum(std::string_view bytes) {
  uint32_t remainder = ~0U;
  for (const char byte : bytes) {
    remainder ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320U;
  }
  return ~remainder;
}

std::string repeated(std::string_view text, int64_t times) {
  std::string result;
  for (int64_t i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace troupe::test
