#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <tinker.pb.h>

#include "api/tinker/json_requests.hpp"
#include "api/tinker/protobuf_bodies.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace request = steps::request;
namespace wire = tinker::wire;
using testing::ElementsAre;

template <class Value>
std::string bytes_of(const std::vector<Value>& values) {
  return values.empty()
             ? ""
             : std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value));
}

wire::Datum datum_of(const std::vector<int32_t>& tokens, const std::vector<int64_t>& targets) {
  wire::Datum datum;
  for (const int32_t token : tokens)
    datum.add_chunks()->mutable_text()->set_tokens(bytes_of<int32_t>({token}));
  wire::Datum::Input& input = *datum.add_inputs();
  input.set_name("target_tokens");
  input.mutable_tensor()->set_element(wire::INT64);
  input.mutable_tensor()->set_dense(bytes_of(targets));
  return datum;
}

request::UseModel sent(const wire::Datum& datum, int copies = 1) {
  wire::Pass pass;
  pass.set_model_id("m");
  pass.set_seq_id(7);
  for (int copy = 0; copy < copies; ++copy) pass.add_data(datum.SerializeAsString());
  return tinker::read_pass(pass.SerializeAsString());
}

// It has kept its numbers, or else the model would wait at a gap.
std::string flaw_of(const request::UseModel& use) {
  EXPECT_EQ(use.model, "m");
  EXPECT_EQ(use.number, 7);
  return std::get<request::Flawed>(use.what).reason;
}

TEST(TinkerPass, IsReadAsTheSdkWroteIt) {
  const request::UseModel use = tinker::read_pass(read_file(fixture("hostile/tinker_pass/sound")));
  const auto& pass = std::get<request::Pass>(use.what);
  EXPECT_EQ(use.model, "s:train:0");
  EXPECT_EQ(use.number, 3);
  EXPECT_EQ(pass.loss, "ppo");
  EXPECT_TRUE(pass.backward);
  EXPECT_THAT(pass.config,
              ElementsAre(testing::Pair("clip_high_threshold", 1.5), testing::Pair("clip_low_threshold", 0)));
  ASSERT_EQ(pass.data.size(), 2);
  EXPECT_THAT(pass.data[1].tokens, ElementsAre(1, 2, 3));
  EXPECT_THAT(pass.data[1].targets, ElementsAre(2, 3, 4));
  EXPECT_THAT(pass.data[1].inputs.at("advantages"), ElementsAre(0, 1, -2));  // It was sent as int64.
  EXPECT_THAT(pass.data[1].inputs.at("logprobs"), ElementsAre(-0.5, -1, -2));
}

RC_GTEST_PROP(TinkerPass, KeepsEveryId,
              (const std::vector<int32_t>& tokens, const std::vector<int64_t>& targets)) {
  const steps::Datum datum = std::get<request::Pass>(sent(datum_of(tokens, targets)).what).data.at(0);
  RC_ASSERT(std::ranges::equal(datum.tokens, tokens));
  RC_ASSERT(datum.targets == targets);
}

TEST(TinkerPass, IsFlawedByName) {
  const auto flaw = [](void (*spoil)(wire::Datum&, wire::Tensor&)) {
    wire::Datum datum = datum_of({1, 2}, {2, 3});
    spoil(datum, *datum.mutable_inputs(0)->mutable_tensor());
    return flaw_of(sent(datum));
  };
  EXPECT_TRUE(mentions(flaw([](auto& datum, auto&) { datum.add_chunks(); }), {"datum 0", "image"}));
  EXPECT_TRUE(mentions(flaw([](auto& datum, auto&) { datum.clear_inputs(); }), {"target_tokens"}));
  EXPECT_TRUE(mentions(flaw([](auto&, auto& ids) { ids.mutable_shape()->Resize(2, 1); }), {"2 dimensions"}));
  EXPECT_TRUE(mentions(flaw([](auto&, auto& ids) { ids.add_shape(5); }), {"[5]", "2 values"}));
  EXPECT_TRUE(mentions(flaw([](auto&, auto& ids) { ids.set_sparse(""); }), {"sparse"}));
  EXPECT_TRUE(mentions(flaw([](auto&, auto& ids) { ids.set_element(wire::FLOAT32); }), {"int64"}));
  EXPECT_TRUE(mentions(flaw([](auto&, auto& ids) { ids.set_dense("123"); }), {"3 bytes"}));
  EXPECT_TRUE(mentions(flaw_of(sent({}, 40'000)), {"32768"}));
  EXPECT_TRUE(refuses([] { tinker::read_pass("{}"); }, {"protobuf"}));
}

template <class Kind>
Kind read_as(std::string_view route, std::string_view fields) {
  constexpr const char* numbers =
      R"("model_id": "m", "seq_id": 7, "sampling_session_id": "p", "session_id": "s",
                                     "model_seq_id": 2)";
  return std::get<Kind>(tinker::read_json_request(route, fmt::format("{{{}, {}}}", numbers, fields)).value());
}

request::Prompt prompt_with(std::string_view sampling) {
  const std::string fields = fmt::format(
      R"("prompt": {{"chunks": [{{"tokens": [1]}}, {{"tokens": [2]}}]}}, "sampling_params": {})", sampling);
  return std::get<request::Prompt>(read_as<request::Sample>("asample", fields).what);
}

TEST(TinkerJson, GivesSamplingItsDefaultsAndStops) {
  const request::Prompt plain = prompt_with(R"({"top_k": -1, "seed": 18446744073709551615})");
  EXPECT_THAT(plain.tokens, ElementsAre(1, 2));
  EXPECT_EQ(plain.rule, SamplingRule());
  EXPECT_EQ(plain.seed, -1);
  EXPECT_TRUE(plain.stops_at_end_of_text);
  EXPECT_FALSE(prompt_with(R"({"stop": []})").stops_at_end_of_text);
  EXPECT_THAT(prompt_with(R"({"stop": "a"})").stop_texts, ElementsAre("a"));
  EXPECT_THAT(prompt_with(R"({"stop": ["a", "b"]})").stop_texts, ElementsAre("a", "b"));
  EXPECT_THAT(prompt_with(R"({"stop": [4, 5]})").stop_ids, ElementsAre(4, 5));
}

TEST(TinkerJson, RefusesWhatIsUnsupportedThroughTheFuture) {
  const auto flaw = [](const char* route, const char* fields) {
    return flaw_of(read_as<request::UseModel>(route, fields));
  };
  EXPECT_TRUE(mentions(flaw("optim_step", R"("optimizer_params": {"type": "dimuon"})"), {"dimuon", "adamw"}));
  EXPECT_TRUE(mentions(flaw("optim_step", R"("adam_params": {"eps": null})"), {"adam_params.eps", "finite"}));
  EXPECT_TRUE(mentions(flaw("save_weights", R"("path": "a#b")"), {"a#b", "URL"}));
  EXPECT_TRUE(mentions(flaw("save_weights", R"("path": 5)"), {"path", "string"}));
  EXPECT_TRUE(mentions(flaw("save_weights_for_sampler", R"("kind": "inflight")"), {"inflight"}));
  EXPECT_TRUE(mentions(flaw("save_weights_external", R"("path": "a", "age_encryption_recipients": ["x"])"),
                       {"age_encryption_recipients"}));
  const auto sample = read_as<request::Sample>("asample", R"("topk_prompt_logprobs": 5)");
  EXPECT_TRUE(mentions(std::get<request::Flawed>(sample.what).reason, {"topk_prompt_logprobs"}));
  const auto opening = read_as<request::OpenModel>("create_model", R"("base_model": "b")");
  EXPECT_TRUE(mentions(std::get<request::Flawed>(opening.from).reason, {"lora_config"}));
}

TEST(TinkerJson, RefusesARequestWithoutNumbersAtOnce) {
  EXPECT_TRUE(refuses([] { tinker::read_json_request("optim_step", R"({"model_id": "m"})"); }, {"seq_id"}));
  EXPECT_TRUE(refuses([] { tinker::read_json_request("optim_step", "[]"); }, {"object"}));
  EXPECT_TRUE(refuses([] { tinker::read_json_request("optim_step", "{"); }, {"JSON"}));
}

}  // namespace
}  // namespace troupe::test
