// Joins rows into packs, as TRL's best-fit-decreasing strategy does.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/data/batches/token_store.hpp"

namespace troupe {

class Packs {
 public:
  // A row with more tokens than a pack gets one to itself.
  Packs(const TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens);

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const int64_t> operator[](int64_t pack) const {
    return std::span(rows_).subspan(starts_[pack], starts_[pack + 1] - starts_[pack]);
  }

 private:
  void add_packs(const TokenStore& store, std::vector<int64_t> rows, int64_t pack_tokens);

  std::vector<int64_t> rows_;
  std::vector<int64_t> starts_{0};
};

}  // namespace troupe
