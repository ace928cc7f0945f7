#include "actors/service/requests/step_requests.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/refusal.hpp"

namespace troupe::service {
namespace {

namespace step_request = steps::request;

std::string step_frame(const std::string& op, const Json& fields) {
  Json request{{"version", 1}, {"op", op}, {"tag", 7}};
  request.update(fields);
  return pack_json(request);
}

template <class Request>
Request read_as(const std::string& frame) {
  Asker asker;
  return std::get<Request>(read_step_request(frame, asker).request);
}

std::string pass_frame(const Json& datum) {
  return step_frame("forward", {{"model", "m"}, {"number", 3}, {"data", Json::array({datum})}});
}

// Throws unless the request keeps its model and number.
std::string flaw_in(const std::string& frame) {
  const auto use = read_as<step_request::UseModel>(frame);
  if (use.model != "m" || use.number != 3) throw RunError("it is number {} of {}", use.number, use.model);
  return std::get<step_request::Flawed>(use.what).reason;
}

RC_GTEST_PROP(StepRequests, ListsAndBinariesAgree,
              (const std::vector<int32_t>& ids, const std::vector<float>& weights)) {
  for (const Json& datum :
       {Json{{"tokens", ids}, {"targets", binary_of(ids)}, {"weights", weights}},
        Json{{"tokens", binary_of(ids)}, {"targets", ids}, {"weights", binary_of(weights)}}}) {
    const auto pass = std::get<step_request::Pass>(read_as<step_request::UseModel>(pass_frame(datum)).what);
    RC_ASSERT(std::ranges::equal(pass.data.at(0).tokens, ids) &&
              std::ranges::equal(pass.data.at(0).targets, ids));
    RC_ASSERT(std::ranges::equal(pass.data.at(0).inputs.at("weights"), weights) && !pass.backward);
  }
}

TEST(StepRequests, BinariesAreLittleEndian) {
  EXPECT_EQ(integers_in(Json::binary({1, 2, 0, 0, 255, 255, 255, 255})), (std::vector<int64_t>{513, -1}));
  EXPECT_EQ(floats_in(Json::binary({0, 0, 0xC0, 0x3F})), std::vector<float>{1.5});
}

TEST(StepRequests, EachFieldReachesItsPlace) {
  const auto step = std::get<AdamStep>(
      read_as<step_request::UseModel>(
          step_frame(
              "optim_step",
              Json::parse(
                  R"({"model": "m", "number": 1, "learning_rate": 1, "beta1": 2, "beta2": 3, "epsilon": 4, "weight_decay": 5, "max_norm": 6})")))
          .what);
  EXPECT_EQ((std::array{step.learning_rate, step.beta1, step.beta2, step.epsilon, step.weight_decay,
                        step.max_norm}),
            (std::array<double, 6>{1, 2, 3, 4, 5, 6}));

  const auto adapter = std::get<step_request::NewAdapter>(
      read_as<step_request::OpenModel>(
          step_frame("create_model",
                     {{"session", "s"}, {"number", 0}, {"rank", 4}, {"seed", -9}, {"mlp", false}}))
          .from);
  EXPECT_TRUE(adapter.shape == (LoraShape{.rank = 4, .mlp = false}) && adapter.seed == -9);

  const auto prompt = std::get<step_request::Prompt>(
      read_as<step_request::Sample>(
          step_frame(
              "sample",
              Json::parse(
                  R"({"sampler": "s", "number": 0, "tokens": [1], "samples": 2, "max_tokens": 3, "seed": 4, "temperature": 0.5,
          "top_k": 5, "top_p": 0.25, "stop_at_end_of_text": false, "stop_ids": [6], "stop_texts": ["."],
          "prompt_logprobs_last": 7})")))
          .what);
  EXPECT_TRUE(prompt.samples == 2 && prompt.max_tokens == 3 && prompt.seed == 4 && prompt.scores_last == 7);
  EXPECT_TRUE(prompt.rule == (SamplingRule{0.5, 5, 0.25}) && prompt.scores_prompt &&
              !prompt.stops_at_end_of_text);
  EXPECT_TRUE(prompt.stop_ids.at(0) == 6 && prompt.stop_texts.at(0) == ".");
}

TEST(StepRequests, AMalformedOneKeepsItsNumber) {
  for (const auto& [datum, words] : std::vector<std::pair<const char*, std::string>>{
           {"5", "datum 0: it is 5"},
           {R"({"tokens": [1]})", "targets is missing"},
           {R"({"tokens": [1.5], "targets": [1]})",
            "tokens is a list of 1 values; it takes a list of integers"},
           {R"({"tokens": [18446744073709551615], "targets": [1]})", "integers only"},
           {R"({"tokens": [1], "targets": [1], "weights": ["1"]})", "weights is a list"},
           {R"({"tokens": [1], "targets": [1], "weight": [1]})", "no field 'weight'"},
           {R"({"tokens": [[1]], "targets": [1]})", "more than 4 levels"}})
    EXPECT_TRUE(test::mentions(flaw_in(pass_frame(Json::parse(datum))), {words}));
  const std::string odd = pass_frame({{"tokens", Json::binary({1, 2, 3})}});
  EXPECT_TRUE(test::mentions(flaw_in(odd), {"a binary of 3 bytes"}));
  EXPECT_TRUE(test::mentions(flaw_in(odd.substr(0, odd.size() - 1)), {"not one msgpack value"}));
  EXPECT_TRUE(test::mentions(flaw_in(step_frame("save", {{"model", "m"}, {"number", 3}})), {"either name"}));
  EXPECT_TRUE(test::mentions(flaw_in(step_frame("optim_step", {{"lr", 1}, {"model", "m"}, {"number", 3}})),
                             {"no field 'lr'"}));
}

TEST(StepRequests, TheLargestIsTakenAndOneMoreByteIsNot) {
  const auto of_bytes = [](size_t bytes) {
    return pass_frame({{"targets", Json::array()}, {"tokens", Json::binary(std::vector<uint8_t>(bytes))}});
  };
  const size_t overhead = of_bytes(1 << 16).size() - (1 << 16);
  std::string frame = of_bytes(steps::largest_request - overhead);
  EXPECT_TRUE(test::mentions(flaw_in(frame + '\0'), {"33554433 bytes", "33554432"}));
  frame = of_bytes((steps::largest_request - overhead) / 4 * 4);
  EXPECT_TRUE(std::holds_alternative<step_request::Pass>(read_as<step_request::UseModel>(frame).what));
}

TEST(StepRequests, TheValuesOfAFrameAreCounted) {
  const FrameLimits few{.bytes = 100, .depth = 4, .entries = 10, .values = 5};
  EXPECT_NO_THROW(unpack_json(pack_json(Json::parse("[[1], [2]]")), few));
  EXPECT_TRUE(test::refuses([&] { unpack_json(pack_json(Json::parse("[[1], [2, 3]]")), few); },
                            {"more than 5 values"}));
}

TEST(StepRequests, OneWithoutItsNumbersIsRefusedWithItsTag) {
  for (const auto& [bad, words] : std::vector<std::pair<std::string, std::string>>{
           {step_frame("forward", {{"model", "m"}}), "number is missing"},
           {step_frame("forward", {{"model", 5}, {"number", 1}}), "model is 5"},
           {step_frame("sample", {{"sampler", "s"}, {"number", -1}}), "number is -1"},
           {step_frame("await", {{"future", "f"}, {"wait", 61}}), "from 0 to 60"},
           {step_frame("steps", {{"more", 1}}), "no field 'more'"},
           {step_frame("steps", {{"version", 2}}), "version is 2"},
           {step_frame("read_file", {{"path", "p"}, {"name", "n"}}), "revision is missing"}}) {
    Asker asker;
    const std::string& frame = bad;
    EXPECT_TRUE(test::refuses([&] { read_step_request(frame, asker); }, {words}));
    EXPECT_EQ(std::get<int64_t>(asker.tag), 7);
  }
}

RC_GTEST_PROP(StepRequests, DamagedOnesAreReadOrRefused,
              (const std::vector<std::pair<uint8_t, char>>& changes)) {
  std::string frame =
      pass_frame({{"tokens", {1, 2}}, {"targets", binary_of(std::vector{2, 3})}, {"weights", {0.5, 1}}});
  for (const auto& [place, byte] : changes) {
    frame[place % frame.size()] = byte;
    try {
      Asker asker;
      read_step_request(frame, asker);
    } catch (const InputError& error) {
      RC_ASSERT(!std::string_view(error.what()).empty());
    }
  }
}

}  // namespace
}  // namespace troupe::service
