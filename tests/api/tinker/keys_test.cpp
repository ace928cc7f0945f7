#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "api/tinker/addresses.hpp"
#include "api/tinker/api_keys.hpp"
#include "api/tinker/tinker_gateway.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using std::filesystem::perms;

std::vector<std::string> keys_in(std::string_view text, perms mode = perms::owner_read) {
  const Scratch scratch;
  std::filesystem::permissions(scratch.write("keys", text), mode);
  return read_or_create_tinker_keys(scratch / "keys");
}

TEST(TinkerKeys, AreCreatedOnceAndForTheirOwnerAlone) {
  const Scratch scratch;
  const std::vector<std::string> keys = read_or_create_tinker_keys(scratch / "keys");
  EXPECT_THAT(keys, testing::ElementsAre(testing::MatchesRegex("tml-[0-9a-f]{64}")));
  EXPECT_EQ(std::filesystem::status(scratch / "keys").permissions(), perms::owner_read | perms::owner_write);
  EXPECT_EQ(read_or_create_tinker_keys(scratch / "keys"), keys);
  EXPECT_NE(read_or_create_tinker_keys(scratch / "other"), keys);
}

TEST(TinkerKeys, AreReadAsEditorsSaveThem) {
  EXPECT_THAT(keys_in("\xEF\xBB\xBF  tml-one \r\n\r\n# Bob\n\ttml-two"),
              testing::ElementsAre("tml-one", "tml-two"));
}

TEST(TinkerKeys, AreRefusedWithAWayOut) {
  EXPECT_TRUE(refuses([] { keys_in("tml-one\nsecret\n"); }, {"keys:2", "tml-"}));
  EXPECT_TRUE(refuses([] { keys_in("tml-one tml-two\n"); }, {"keys:1", "each line"}));
  EXPECT_TRUE(refuses([] { keys_in("tml-onetml-" + std::string(64, 'a') + "\n"); }, {"keys:1", "two keys"}));
  EXPECT_THAT(keys_in("tml-for-html-pages"), testing::SizeIs(1));
  EXPECT_TRUE(refuses([] { keys_in("tml-\n"); }, {"keys:1"}));
  EXPECT_TRUE(refuses([] { keys_in("\n"); }, {"no key", "delete"}));
  EXPECT_TRUE(
      refuses([] { keys_in("tml-one", perms::owner_read | perms::group_read); }, {"0440", "chmod 600"}));
  EXPECT_TRUE(refuses([] { read_or_create_tinker_keys(Scratch() / "absent/keys"); }, {"cannot create"}));
}

TEST(TinkerKeys, StandForTheirDigests) {
  const tinker::ApiKeys keys({"tml-one", "abc"});
  EXPECT_EQ(keys.owner(keys.find("abc").value()),
            "tinker:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  for (const char* guess : {"", "tml-on", "tml-one1"}) EXPECT_FALSE(keys.find(guess));
}

RC_GTEST_PROP(TinkerLinks, HoldUntilTheyExpireAndNotOnceChanged, (const std::string& save, uint16_t number)) {
  const tinker::LinkSigner signer;
  const tinker::Grant grant{number, 1000 + number, save};
  std::string token = signer.token(grant);
  RC_ASSERT(token.find_first_not_of("0123456789abcdef.") == std::string::npos);
  RC_ASSERT(signer.grant(token, grant.expires - 1) == grant);
  RC_ASSERT(!signer.grant(token, grant.expires).has_value());
  RC_ASSERT(!tinker::LinkSigner().grant(token, 0).has_value());
  token[number % token.size()] ^= 1;
  RC_ASSERT(!signer.grant(token, 0).has_value());
}

}  // namespace
}  // namespace troupe::test
