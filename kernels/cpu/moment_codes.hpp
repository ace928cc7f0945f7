// Turns moments into the codes of kernels/moment_codes.hpp and back, on the calling thread.
#pragma once

#include <cstdint>
#include <span>

namespace troupe::cpu {

// Whole blocks of one moment, in host memory.
struct CodedBlocks {
  uint8_t* codes = nullptr;
  float* scales = nullptr;
  int block_bits = 0;
  bool is_signed = false;
};

void decode_moments(const CodedBlocks& blocks, std::span<float> moments);
void encode_moments(std::span<const float> moments, const CodedBlocks& blocks);

}  // namespace troupe::cpu
