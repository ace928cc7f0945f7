#include <gtest/gtest.h>

#include "config/byte_count.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

TEST(ByteCount, ReadsUnitsAndBareNumbers) {
  for (const char* text : {"96GB", "96 gb", "96G", "96", "96000000000"})
    EXPECT_EQ(parse_bytes("x", text), 96'000'000'000) << text;
  EXPECT_EQ(parse_bytes("x", "1.5GiB"), 3 << 29);
  for (const char* text : {"GB", "0", "-4GB", "4 GBs", "1.2.3", "99999999TB"})
    EXPECT_TRUE(refuses([&] { parse_bytes("x", text); }, {text}));
}

TEST(ByteCount, WritesThreeDigits) {
  EXPECT_EQ(bytes_text(0), "0 B");
  EXPECT_EQ(bytes_text(3 << 29), "1.50 GiB");
  EXPECT_EQ(bytes_text(300 << 20), "300 MiB");
}

}  // namespace
}  // namespace troupe::test
