// Whatever is given as a DeepSpeed, accelerate or job file, it is refused before it takes much time or
// memory.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>

#include "config/compat/hjson.hpp"
#include "config/config_limits.hpp"
#include "config/yaml_tree.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

std::string repeated(const std::string& text, size_t times) {
  std::string all;
  for (size_t time = 0; time < times; ++time) all += text;
  return all;
}

// By the setting that names the file.
class ConfigLimits : public testing::TestWithParam<std::string> {
 protected:
  testing::AssertionResult refuses_path(const std::string& path,
                                        std::initializer_list<std::string_view> parts) const {
    return refuses_job({{GetParam(), path}}, parts);
  }

  const Scratch scratch_;
};

TEST_P(ConfigLimits, AFolderOrADeviceIsNoFile) {
  EXPECT_TRUE(refuses_path(scratch_.path(), {scratch_.path().string(), "not a file"}));
  EXPECT_TRUE(refuses_path("/dev/zero", {"/dev/zero", "a device"}));
}

TEST_P(ConfigLimits, APipeNeedsAWriter) {
  ASSERT_EQ(::mkfifo((scratch_ / "idle").c_str(), 0600), 0);
  EXPECT_TRUE(refuses_path(scratch_ / "idle", {"idle", "a pipe", "start its writer"}));
}

TEST_P(ConfigLimits, BoundTheSize) {
  const size_t limit = GetParam() == "deepspeed" ? most_config_bytes : most_yaml_bytes;
  const std::filesystem::path file = scratch_.write("large", "");
  std::filesystem::resize_file(file, limit + 1);
  EXPECT_TRUE(refuses_path(file, {"large", fmt::format("more than {} bytes", limit), "right one"}));
}

TEST_P(ConfigLimits, BoundTheNesting) {
  EXPECT_TRUE(refuses_path(scratch_.write("deep", "a: " + repeated("[", 10'000)),
                           {"deep:1", "deeper than 32 levels", "not closed"}));
}

INSTANTIATE_TEST_SUITE_P(, ConfigLimits, testing::Values("deepspeed", "config_file", "config"),
                         [](const auto& each) { return each.param; });

TEST(ConfigBudget, BoundsTextThatIsNoFile) {
  EXPECT_TRUE(refuses([] { read_yaml(std::string(most_yaml_bytes + 1, ' '), "lr_scheduler_kwargs"); },
                      {"lr_scheduler_kwargs", "2097152 bytes"}));
  EXPECT_TRUE(refuses([] { read_hjson(std::string(most_config_bytes + 1, ' '), "deepspeed"); },
                      {"deepspeed", "16777216 bytes"}));
}

TEST(ConfigBudget, BoundsTheValues) {
  EXPECT_TRUE(refuses([] { read_hjson("[" + repeated("1,", most_config_values) + "]", "ds.json"); },
                      {"ds.json:1", "500000 values", "right file"}));
}

TEST(ConfigBudget, CountsWhatAliasesAndAnchorsCopy) {
  const auto reading = [](const std::string& text) { return [=] { read_yaml(text, "job.yaml"); }; };
  EXPECT_TRUE(refuses(reading("a: &a " + repeated("x", 20'000) + "\nb: [" + repeated("*a,", 1000) + "]"),
                      {"job.yaml:2", "16777216 bytes", "aliases"}));
  EXPECT_TRUE(refuses(reading("a: " + repeated("&a [", 30) + repeated("1,", 20'000) + repeated("]", 30)),
                      {"job.yaml:1", "500000 values"}));
  const auto nested = [](const std::string& inner) { return repeated("[", 20) + inner + repeated("]", 20); };
  EXPECT_TRUE(
      refuses(reading("a: &a " + nested("x") + "\nb: " + nested("*a")), {"job.yaml:2", "deeper than 32"}));
}

TEST(ConfigNames, AVeryLongOneIsCutShortInItsRefusal) {
  const Scratch scratch;
  const std::string file = scratch.write("long.yaml", "? " + repeated("k", 100'000) + "\n: 1\n");
  const std::string shown = repeated("k", 100);
  EXPECT_TRUE(refuses_job({{"config_file", file}}, {"long.yaml:1: " + shown + " is not a key"}));
}

}  // namespace
}  // namespace troupe::test
