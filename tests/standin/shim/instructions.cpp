#include "tests/standin/shim/instructions.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "tests/standin/shim/fragments.hpp"

namespace troupe::shim {
namespace {

constexpr int lanes = 32;

std::atomic<int64_t> conflicts = 0;

// Null, having failed the kernel, unless the bytes are aligned and lie in the block's shared memory.
std::byte* shared_bytes_at(uint32_t shared_place, int bytes) {
  if (shared_place % bytes == 0 && shared_place + bytes <= place().shared_bytes)
    return static_cast<std::byte*>(shared_memory()) + shared_place;
  fail_kernel("an address in shared memory is misaligned or out of range");
  return nullptr;
}

struct Load {
  uint32_t* words;
  uint32_t shared_place;
  bool transposed;
};

void load_matrices(const WarpOperands& operands) {
  std::array<std::array<uint16_t, 8>, lanes> rows{};
  for (int matrix = 0; matrix < 4; ++matrix) {
    unsigned banks = 0;
    for (int lane = 8 * matrix; lane < 8 * matrix + 8; ++lane) {
      const uint32_t shared_place = static_cast<Load*>(operands[lane])->shared_place;
      if (const std::byte* row = shared_bytes_at(shared_place, 16)) std::memcpy(&rows[lane], row, 16);
      banks |= 1U << shared_place / 16 % 8;
    }
    if (banks != 0xff) ++conflicts;
  }
  for (int lane = 0; lane < lanes; ++lane) {
    const Load& load = *static_cast<Load*>(operands[lane]);
    std::array<uint16_t, 8> loaded{};
    for (int index = 0; index < 8; ++index) {
      const auto [row, col] = element_loaded(lane, index, load.transposed);
      loaded[index] = rows[row][col];
    }
    std::memcpy(load.words, &loaded, sizeof loaded);
  }
}

struct Product {
  float* c;
  const uint32_t* a;
  const uint32_t* b;
  int depth;
  DType dtype;
};

void multiply(const WarpOperands& operands) {
  const int depth = static_cast<Product*>(operands[0])->depth;
  const DType dtype = static_cast<Product*>(operands[0])->dtype;
  if (is_turing() && (depth != 8 || dtype != DType::f16)) fail_kernel("SM75 has no such mma");
  const auto value_in = [&](const uint32_t* words, int index) {
    const auto bits = static_cast<uint16_t>(words[index / 2] >> index % 2 * 16);
    return dtype == DType::bf16 ? std::bit_cast<float>(uint32_t{bits} << 16) : from_f16(bits);
  };
  float a[16][16] = {};
  float b[16][8] = {};
  for (int lane = 0; lane < lanes; ++lane) {
    const Product& own = *static_cast<Product*>(operands[lane]);
    for (int index = 0; index < depth / 2; ++index) {
      const auto [row, col] = element_of_a(lane, index);
      a[row][col] = value_in(own.a, index);
    }
    for (int index = 0; index < depth / 4; ++index) {
      const auto [row, col] = element_of_b(lane, index);
      b[row][col] = value_in(own.b, index);
    }
  }
  if (place().has_wrong_tensor_cores) std::swap(b[0], b[1]);
  float c[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k)
      for (int col = 0; col < 8; ++col) c[row][col] += a[row][k] * b[k][col];
  }
  for (int lane = 0; lane < lanes; ++lane) {
    for (int index = 0; index < 4; ++index) {
      const auto [row, col] = element_of_c(lane, index);
      static_cast<Product*>(operands[lane])->c[index] += c[row][col];
    }
  }
}

}  // namespace

void ldmatrix(uint32_t* words, uint32_t shared_place, bool transposed) {
  Load load{words, shared_place, transposed};
  run_in_warp({__FILE__, __LINE__}, &load, load_matrices);
}

int64_t bank_conflicts() { return conflicts; }

void mma(float* c, const uint32_t* a, const uint32_t* b, int depth, DType dtype) {
  Product product{c, a, b, depth, dtype};
  run_in_warp({__FILE__, __LINE__}, &product, multiply);
}

void start_async_copy(uint32_t shared_place, const void* from, int read, int bytes) {
  if (is_turing()) return fail_kernel("SM75 has no cp.async");
  if (reinterpret_cast<uintptr_t>(from) % bytes != 0) return fail_kernel("cp.async's source is misaligned");
  std::byte* to = shared_bytes_at(shared_place, bytes);
  if (to == nullptr) return;
  std::memset(to, 0xff, bytes);
  pending_copies().push_back({to, from, read, bytes});
}

void cp_async_commit() {
  for (PendingCopy& copy : pending_copies()) ++copy.commits;
}

void finish_async_copies(int commits) {
  std::vector<PendingCopy>& copies = pending_copies();
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->commits >= commits; ++copy) {
    std::memset(copy->to, 0, copy->bytes);
    std::memcpy(copy->to, copy->from, copy->read);
  }
  copies.erase(copies.begin(), copy);
}

void st_global_v4(void* to, uint4 words) {
  const auto address = reinterpret_cast<uintptr_t>(to);
  if (address % 16 != 0 || address - reinterpret_cast<uintptr_t>(shared_memory()) < place().shared_bytes)
    return fail_kernel("st.global's address is misaligned, or lies in shared memory");
  std::memcpy(to, &words, sizeof words);
}

}  // namespace troupe::shim
