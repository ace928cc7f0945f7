#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "actors/service/requests/gateway.hpp"
#include "comm/control/curve_keys.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::service {
namespace {

using test::refuses;

constexpr FrameLimits limits{.bytes = 1000, .depth = 4, .entries = 20};

Operation read(const char* json) {
  Asker asker;
  return read_request(pack_json(Json::parse(json)), asker);
}

TEST(PackedJson, AgreesWithAnotherImplementation) {
  const Json value =
      Json::parse(R"({"a": [1, -2, 0.1, null, true, {"é": []}], "b": {}, "c": 18446744073709551615})");
  const std::vector<uint8_t> theirs = Json::to_msgpack(value);
  EXPECT_EQ(unpack_json(std::string(theirs.begin(), theirs.end()), limits), value);
  EXPECT_EQ(Json::from_msgpack(pack_json(value)), value);
  EXPECT_EQ(unpack_json(pack_json("a\xFF"), limits), "a\uFFFD");
}

TEST(PackedJson, RefusesWhatIsNotOnePlainValue) {
  for (const auto& [bad, words] :
       std::vector<std::pair<std::string, std::string>>{{"", "not one msgpack value"},
                                                        {"\x01\x02", "not one msgpack value"},
                                                        {"\xC1", "not one msgpack value"},
                                                        {"\xDB\xFF\xFF\xFF\xFF", "not one msgpack value"},
                                                        {"\xDD\xFF\xFF\xFF\xFF", "4294967295 entries"},
                                                        {"\x91\x91\x91\x91\x91\x01", "more than 4 levels"},
                                                        {std::string(1001, '\x01'), "1001 bytes"},
                                                        {"\x81\x01\x01", "not text"},
                                                        {"\x81\x90\x01", "not text"},
                                                        {"\x82\xA1k\x01\xA1k\x02", "'k' twice"},
                                                        {"\xA1\xFF", "not UTF-8"},
                                                        {"\xC4\x01x", "binary"},
                                                        {"\xD4\x01x", "extension"}}) {
    const std::string& frame = bad;
    EXPECT_TRUE(refuses([&] { unpack_json(frame, limits); }, {words}));
  }
}

RC_GTEST_PROP(Requests, DamagedOnesAreReadOrRefused, (const std::vector<std::pair<uint8_t, char>>& changes)) {
  std::string frame = pack_json(Json::parse(
      R"({"version": 1, "op": "submit", "tag": 7, "priority": -3, "job": {"a": [1, "x"], "b": {"c": 0.5}}})"));
  for (const auto& [place, byte] : changes) {
    frame[place % frame.size()] = byte;
    try {
      Asker asker;
      read_request(frame, asker);
    } catch (const InputError& error) {
      RC_ASSERT(!std::string_view(error.what()).empty());
    }
  }
}

TEST(Requests, NameTheFieldThatIsWrong) {
  for (const auto& [bad, words] : std::vector<std::pair<const char*, std::string>>{
           {"[]", "msgpack map"},
           {R"({"op": "list"})", "version is missing"},
           {R"({"version": 2, "op": "list"})", "version is 2"},
           {R"({"version": 1})", "op is missing"},
           {R"({"version": 1, "op": "lst"})", "op is 'lst'"},
           {R"({"version": 1, "op": "list", "limt": 3})", "no field 'limt'"},
           {R"({"version": 1, "op": "list", "limit": 1001})", "from 1 to 1000"},
           {R"({"version": 1, "op": "list", "states": ["done"]})", "queued, running"},
           {R"({"version": 1, "op": "status"})", "job_id is missing"},
           {R"({"version": 1, "op": "status", "job_id": 18446744073709551615})", "an integer"},
           {R"({"version": 1, "op": "events", "after": 1, "tail": 1})", "give one"},
           {R"({"version": 1, "op": "events", "wait": 61})", "from 0 to 60"},
           {R"({"version": 1, "op": "priority", "job_id": 1})", "priority is missing"},
           {R"({"version": 1, "op": "compare", "job_ids": ["1"]})", "a list of job ids"},
           {R"({"version": 1, "op": "list", "details": 1})", "true or false"},
           {R"({"version": 1, "op": "submit", "job": {}, "grid": {"seed": [null]}})", "no nil"},
           {R"({"version": 1, "op": "submit", "job": []})", "map of settings"},
           {R"({"version": 1, "op": "submit", "job": {"trace": "a\u0000b"}})", "zero bytes"},
           {R"({"version": 1, "op": "submit", "job": {}, "directory": "here"})", "absolute"}}) {
    const char* json = bad;
    EXPECT_TRUE(refuses([&] { read(json); }, {words}));
  }
}

TEST(Requests, EachLimitAdmitsItsSizeAndNoMore) {
  const auto submit = [](const Json& fields) {
    Json request{{"version", 1}, {"op", "submit"}, {"job", Json::object()}};
    request.update(fields);
    return pack_json(request);
  };
  const auto expect_limit = [](size_t most, const std::function<std::string(size_t)>& frame_of,
                               std::string_view words) {
    Asker asker;
    EXPECT_NO_THROW(read_request(frame_of(most), asker)) << words;
    EXPECT_TRUE(refuses([&] { read_request(frame_of(most + 1), asker); }, {words}));
  };
  const auto with_value = [&](const Json& value) {
    Json fields;
    fields["job"]["a"] = value;
    return submit(fields);
  };
  const auto of_bytes = [&](size_t bytes) {
    const size_t overhead = with_value(std::string(bytes, 'x')).size() - bytes;
    return with_value(std::string(bytes - overhead, 'x'));
  };
  // The request and its job are the first two levels.
  const auto of_depth = [&](size_t depth) {
    return with_value(Json::parse(std::string(depth - 2, '[') + std::string(depth - 2, ']')));
  };
  const auto of_entries = [&](size_t entries) { return with_value(std::vector<int>(entries)); };
  const auto of_text = [&](const char* field) {
    return [&submit, field](size_t bytes) { return submit({{field, std::string(bytes, '/')}}); };
  };
  expect_limit(256 << 10, of_bytes, "262145 bytes");
  expect_limit(8, of_depth, "more than 8 levels");
  expect_limit(1024, of_entries, "1025 entries");
  expect_limit(256, of_text("tag"), "1 to 256 bytes");
  expect_limit(256, of_text("request_id"), "1 to 256 bytes");
  expect_limit(4096, of_text("directory"), "1 to 4096 bytes");
}

TEST(Requests, SettingsBecomeTextAndTheirOrderDoesNotCount) {
  const auto submit = [](const std::string& rest) {
    return std::get<message::Submit>(read((R"({"version": 1, "op": "submit", )" + rest + "}").c_str()));
  };
  const message::Submit first = submit(R"("job": {"a": 1e-5, "b": true, "c": ["x,y"], "d": null})");
  EXPECT_EQ(first.settings.at("a").text, "1e-05");
  EXPECT_EQ(first.settings.at("b").text, "true");
  EXPECT_EQ(first.settings.at("c").text, R"(["x,y"])");
  EXPECT_FALSE(first.settings.contains("d"));
  EXPECT_EQ(first.digest, submit(R"("job": {"c": ["x,y"], "b": true, "a": 0.00001})").digest);
  EXPECT_NE(first.digest, submit(R"("job": {"c": ["x,y"], "b": true, "a": 0.00001}, "priority": 1)").digest);
}

TEST(Certificates, AreReadBackAndNeverOverwritten) {
  const test::Scratch scratch;
  const CurveKeys keys = make_curve_keys();
  write_certificate(scratch / "secret", keys);
  write_certificate(scratch / "public", {keys.public_key});
  write_certificate(scratch / "mixed", {make_curve_keys().public_key, keys.secret_key});
  EXPECT_EQ(read_secret_certificate(scratch / "secret").secret_key, keys.secret_key);
  EXPECT_EQ(read_certificate(scratch / "public").public_key, keys.public_key);
  EXPECT_EQ(status(scratch / "secret").permissions(), std::filesystem::perms(0600));
  EXPECT_TRUE(refuses([&] { write_certificate(scratch / "secret", keys); }, {"exists"}));
  EXPECT_TRUE(refuses([&] { read_secret_certificate(scratch / "public"); }, {".key_secret"}));
  EXPECT_TRUE(refuses([&] { read_secret_certificate(scratch / "mixed"); }, {"not a pair"}));
  EXPECT_TRUE(
      refuses([&] { read_certificate(scratch.write("other", "public-key = \"")); }, {"not a ZeroMQ"}));
}

}  // namespace
}  // namespace troupe::service
