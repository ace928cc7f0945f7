#include "io/json_file.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "io/input_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

class JsonFile : public testing::Test {
 protected:
  void expect_refused(std::string_view reason, const JsonLimits& limits = {}) const {
    EXPECT_TRUE(test::refuses([&] { read_json_object(path, limits); }, {"config.json", reason}));
    EXPECT_TRUE(test::refuses([&] { read_sorted_json_object(path, limits); }, {"config.json", reason}));
  }

  test::Scratch scratch;
  fs::path path = scratch / "config.json";
};

TEST_F(JsonFile, ReadsWhatTheLibraryReads) {
  const std::string text =
      R"({"z": [1, -2, 0.5, "[\"{", null, true, [], {}], "a": {"k": 1, "b": [{"k": 2}], "k": [3]}, "": ""})";
  write_file(path, text);
  EXPECT_EQ(read_json_object(path).dump(), Json::parse(text).dump());
  EXPECT_EQ(read_sorted_json_object(path).dump(), nlohmann::json::parse(text).dump());
}

TEST_F(JsonFile, KeepsTheOrderOfVeryManyKeys) {
  std::string text = "{";
  for (int key = 200'000; key > 0; --key) text += fmt::format(R"("{}":0,)", key);
  text.back() = '}';
  write_file(path, text);
  EXPECT_TRUE(read_json_object(path).dump() == text);
}

TEST_F(JsonFile, RefusesWhatIsNoObject) {
  expect_refused("No such file");
  for (const char* text : {"", "{", R"({"a": 1e999})", "{} {}"}) {
    write_file(path, text);
    expect_refused("not valid JSON");
  }
  write_file(path, "[]");
  expect_refused("a JSON array");
  write_file(path, lfs_pointer_start);
  expect_refused("git lfs pull");
}

TEST_F(JsonFile, LimitsTheSize) {
  write_file(path, "{}");
  fs::resize_file(path, largest_input_file + 1);
  expect_refused("more than 268435456 bytes");
  fs::remove(path);
  fs::create_symlink("/dev/null", path);
  expect_refused("is a device");
}

TEST_F(JsonFile, LimitsAPipeToo) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  ASSERT_EQ(::write(ends[1], "{}   ", 5), 5);
  ::close(ends[1]);
  EXPECT_TRUE(test::refuses([&] { read_json_object(fmt::format("/dev/fd/{}", ends[0]), {.bytes = 4}); },
                            {"more than 4 bytes"}));
  ::close(ends[0]);
}

TEST_F(JsonFile, LimitsTheDepthAndTheValues) {
  const auto nested = [](size_t lists) {
    return R"({"a": )" + std::string(lists, '[') + std::string(lists, ']') + "}";
  };
  write_file(path, nested(199));
  EXPECT_NO_THROW(read_json_object(path));
  write_file(path, nested(200));
  expect_refused("limit of 200 levels");

  write_file(path, R"({"a": [1, 2], "b": ",\",[["})");
  EXPECT_NO_THROW(read_json_object(path, {.depth = 2, .values = 4}));
  expect_refused("limit of 3 values", {.values = 3});
}

TEST(JsonNumbers, AreNotReadAsIntegersThatCannotHoldThem) {
  EXPECT_EQ(Json::parse("[-2147483648, 2147483647, 1e3]").get<std::vector<int32_t>>(),
            (std::vector<int32_t>{INT32_MIN, INT32_MAX, 1000}));
  EXPECT_EQ(Json::parse("18446744073709551615").get<uint64_t>(), UINT64_MAX);
  for (const char* text : {"[2147483648]", "[-2147483649]", "[4294967297]", "[3e9]"})
    EXPECT_THROW(Json::parse(text).get<std::vector<int32_t>>(), Json::out_of_range) << text;
  for (const char* text : {"9223372036854775808", "9223372036854775808.0", "1e300", "-1e300"})
    EXPECT_THROW(Json::parse(text).get<int64_t>(), Json::out_of_range) << text;
  EXPECT_THROW(Json(-1).get<uint64_t>(), Json::out_of_range);
  EXPECT_THROW(Json(std::nan("")).get<int64_t>(), Json::out_of_range);
}

}  // namespace
}  // namespace troupe
