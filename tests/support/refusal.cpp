#include "tests/support/refusal.hpp"

#include "core/error.hpp"

namespace troupe::test {

testing::AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return testing::AssertionFailure() << "'" << part << "' is missing from: " << text;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult refuses(const std::function<void()>& action,
                                 std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const InputError& error) {
    return mentions(error.what(), parts);
  }
  return testing::AssertionFailure() << "the input was accepted";
}

}  // namespace troupe::test
