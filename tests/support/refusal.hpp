// Asserts that input is refused, and that the message names what it should.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

namespace troupe::test {

// Succeeds if the text holds every part.
testing::AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> parts);

// Succeeds if the action throws an InputError that mentions every part.
testing::AssertionResult refuses(const std::function<void()>& action,
                                 std::initializer_list<std::string_view> parts);

}  // namespace troupe::test
