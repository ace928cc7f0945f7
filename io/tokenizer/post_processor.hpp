// The "post_processor" of tokenizer.json: the special tokens that go around one sequence, or a pair.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/encoding.hpp"

namespace troupe::tokenizer {

// A special token, or the place of a sequence.
struct TemplatePiece {
  enum class Kind { token, first, second };

  Kind kind;
  int32_t type = 0;
  int32_t id = 0;
};

class PostProcessor {
 public:
  // A null component adds nothing.
  explicit PostProcessor(const Component& component);

  // How many tokens it adds, in all and before a single sequence.
  int64_t added(bool to_pair) const;
  int64_t added_before() const;

  // Puts the token before a single sequence, unless it adds one there already. Returns whether it did.
  bool begin_with(int32_t id);

  void apply(std::vector<int32_t>& ids) const;
  Segments join(std::span<const int32_t> first, std::span<const int32_t> second, bool is_pair) const;

 private:
  using Kind = TemplatePiece::Kind;

  void add(const Component& component);
  void add_template(const Component& component);
  void add_separators(const Component& component);

  std::vector<TemplatePiece> single_{{Kind::first}};  // Holds the first sequence once.
  std::vector<TemplatePiece> pair_{{Kind::first}, {Kind::second, 1}};
  bool has_template_ = false;
};

}  // namespace troupe::tokenizer
