// Who may see the dashboard: whoever has its token, and names this host as loopback.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe::dashboard {

class Token {
 public:
  // Reads the file, or else draws 128 bits and keeps them there, for its owner alone. The path may be empty.
  explicit Token(const std::filesystem::path& file);

  const std::string& text() const { return text_; }

  // Its time does not tell how much of a guess was right.
  bool matches(std::string_view guess) const;

 private:
  std::string text_;
};

// Takes a Host header. Any other name may be a foreign site's that was pointed here. Any port will do, since
// a tunnel changes it.
bool names_loopback(std::string_view host);

}  // namespace troupe::dashboard
