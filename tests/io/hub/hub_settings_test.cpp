#include "io/hub/hub_settings.hpp"

#include <gtest/gtest.h>

#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

using test::refuses;

class HubSettingsTest : public testing::Test {
 protected:
  // Each call adds to the variables of the calls before it.
  HubSettings with(const std::string& name, const std::string& value) {
    variables[name] = value;
    return HubSettings(Environment(variables));
  }

  test::Scratch home;
  std::map<std::string, std::string> variables{{"HOME", home.path()}};
};

TEST_F(HubSettingsTest, TheMostSpecificVariableNamesTheCache) {
  EXPECT_TRUE(refuses([&] { with("HOME", ""); }, {"HF_HOME"}));
  EXPECT_EQ(with("HOME", home.path()).cache, home / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", home / "xdg").cache, home / "xdg/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", "~/faces").cache, home / "faces/hub");
  EXPECT_EQ(with("HF_HUB_CACHE", home / "models").cache, home / "models");
}

TEST_F(HubSettingsTest, TheTokenVariableOutranksTheTokenFile) {
  EXPECT_EQ(with("HF_TOKEN", "").token, std::nullopt);
  home.write(".cache/huggingface/token", "stored\n");
  EXPECT_EQ(with("HF_TOKEN", "").token, "stored");
  EXPECT_EQ(with("HF_TOKEN_PATH", home.write("other", "moved")).token, "moved");
  EXPECT_EQ(with("HF_TOKEN", "given").token, "given");
  EXPECT_TRUE(refuses([&] { with("HF_TOKEN", "two\r\nlines"); }, {"HF_TOKEN", "one word"}));
}

TEST_F(HubSettingsTest, TheEndpointIsAnHttpUrl) {
  EXPECT_EQ(with("HF_ENDPOINT", "").origin, "https://huggingface.co:443");
  EXPECT_EQ(with("HF_ENDPOINT", "http://localhost:81/mirror/").endpoint, "http://localhost:81/mirror");
  EXPECT_TRUE(refuses([&] { with("HF_ENDPOINT", "localhost"); }, {"HF_ENDPOINT", "https"}));
  EXPECT_TRUE(refuses([&] { with("HF_ENDPOINT", "file:///mirror"); }, {"HF_ENDPOINT", "https"}));
}

TEST_F(HubSettingsTest, EitherVariableMeansOffline) {
  EXPECT_EQ(with("HF_HUB_OFFLINE", "0").offline_variable, std::nullopt);
  EXPECT_EQ(with("TRANSFORMERS_OFFLINE", "true").offline_variable, "TRANSFORMERS_OFFLINE");
  EXPECT_EQ(with("HF_HUB_OFFLINE", "1").offline_variable, "HF_HUB_OFFLINE");
}

TEST_F(HubSettingsTest, TimeoutsArePositiveNumbers) {
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "2.5").download_timeout.count(), 2.5);
  for (const char* value : {"0", "-1", "nan", "5s"}) {
    EXPECT_TRUE(refuses([&] { with("HF_HUB_ETAG_TIMEOUT", value); }, {"HF_HUB_ETAG_TIMEOUT", value}));
  }
}

}  // namespace
}  // namespace troupe
