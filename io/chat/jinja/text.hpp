// A string that remembers where its bytes came from, through joining, slicing and rewriting.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::jinja {

constexpr size_t npos = std::string_view::npos;

// A fact about the bytes [begin, end), which are at least one. Labels may overlap and are in no order.
struct Label {
  enum class Kind {
    role,       // They are a message's role,
    content,    // its content,
    field,      // or another of its strings, such as reasoning or a tool call.
    tool,       // They are a string in the list of tools.
    python,     // They are none, a list or a dict, as Python prints it.
    turn,       // They were written while a loop was at that message.
    generation  // They were written by a generation block.
  };

  Kind kind;
  int32_t message = 0;
  size_t begin = 0;
  size_t end = 0;
  int32_t source = -1;  // Tells a conversation's strings apart.
};

// Always valid UTF-8: offsets are in bytes and lie between characters. Growing past the limit throws.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes) { append(bytes); }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  const std::vector<Label>& labels() const { return labels_; }

  // What reading or copying it costs.
  size_t steps() const;

  void append(std::string_view bytes);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);

  // Labels the bytes from `begin` on.
  void label(Label::Kind kind, int32_t message, size_t begin = 0, int32_t source = -1) {
    add({kind, message, begin, size(), source});
  }

  Text slice(size_t begin, size_t end) const;

  // Replaces each character, found at `offset`, by what `write` appends. The labels follow.
  using Writer = std::function<void(std::string& out, char32_t character, size_t offset)>;
  Text rewritten(const Writer& write) const;

  // Set by the `safe` filter. As in Jinja, a plain string that is added to such a one has its HTML escaped.
  bool markup = false;

 private:
  void add(const Label& label);

  std::string bytes_;
  std::vector<Label> labels_;
};

}  // namespace troupe::jinja
