// Joins rows into packs, by TRL's strategies.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/data/batches/token_store.hpp"

namespace troupe {

class Packs {
 public:
  // Under bfd, a row with more tokens than a pack gets one to itself. bfd_split and wrapped add pieces of
  // rows to the store.
  Packs(TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens, std::string_view strategy);

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const int64_t> operator[](int64_t pack) const {
    return std::span(rows_).subspan(starts_[pack], starts_[pack + 1] - starts_[pack]);
  }

 private:
  void add_packs(const TokenStore& store, std::vector<int64_t> rows, int64_t pack_tokens);
  void add_full_packs(TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens);

  std::vector<int64_t> rows_;
  std::vector<int64_t> starts_{0};
};

}  // namespace troupe
