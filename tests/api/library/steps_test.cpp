#include <gtest/gtest.h>

#include <cmath>
#include <troupe/steps.hpp>

#include "comm/control/request_sockets.hpp"
#include "comm/control/service_client.hpp"
#include "tests/harness/program.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

const std::vector<remote::Datum> counting{{.tokens = {1, 2, 3, 4}, .targets = {2, 3, 4, 5}}};

// The error's code and message.
std::string step_error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const remote::Error& error) {
    return error.code() + ": " + error.what();
  }
  return "no error";
}

class RemoteSteps : public testing::Test {
 protected:
  // Kills the one that is running. Returns the new one's messages.
  std::string serve(const Flags& flags = {}) {
    Words words = command("serve", Flags{{"state_dir", local_.state_dir},
                                         {"base_model", fixture("models/llama")},
                                         {"cpu_threads", "1"}} |
                                       flags);
    words.insert(words.end(), {"--use_cpu", "--no_dashboard"});
    return service_.emplace(words).await_message("Listening on");
  }

  Scratch scratch_;
  const remote::Service local_{.state_dir = scratch_ / "state"};
  std::optional<Running> service_;
};

TEST_F(RemoteSteps, TrainSaveSampleAndDownload) {
  serve();
  const remote::Session session(local_);
  EXPECT_EQ(session.base().vocabulary, 61);
  const remote::Model model = session.create_model({.rank = 4}, 1);
  std::future<remote::Scores> refused = model.forward_backward({{.tokens = {61}, .targets = {1}}});
  std::vector<std::future<remote::Scores>> passes;
  for (int step = 0; step < 8; ++step) {
    passes.push_back(model.forward_backward(counting));
    model.optim_step({.learning_rate = 3e-3});
  }
  const std::string state = model.save_state("eight").get();
  EXPECT_TRUE(mentions(step_error_of([&] { refused.get(); }), {"bad_request", "61"}));
  EXPECT_LT(passes.back().get().loss, passes.front().get().loss);

  const auto after_a_step = [](const remote::Model& each) {
    each.forward_backward(counting);
    EXPECT_GT(each.optim_step({.learning_rate = 3e-3}).get().gradient_norm, 0);
    return each.forward(counting).get().logprobs.at(0);
  };
  const std::vector<float> logprobs = after_a_step(model);
  EXPECT_EQ(after_a_step(session.load_model(state)), logprobs);

  const remote::Prompt prompt{
      .tokens = {1, 2, 3}, .samples = 2, .max_tokens = 4, .seed = 5, .prompt_logprobs = true};
  const remote::Samples samples = model.sampler().get().sample(prompt).get();
  EXPECT_TRUE(std::isnan(samples.prompt_logprobs.at(0)));
  EXPECT_NEAR(samples.prompt_logprobs.at(2), logprobs.at(1), 1e-4);
  EXPECT_EQ(samples.sequences.at(1).tokens.size(), 4);
  const remote::Sampler saved = session.create_sampler(model.save_for_sampler("nine").get());
  EXPECT_EQ(saved.sample(prompt).get().sequences.at(1).tokens, samples.sequences[1].tokens);

  const std::string adapter = model.save_adapter("nine").get();
  session.download_adapter(adapter, scratch_ / "out/");
  EXPECT_EQ(read_json_object(scratch_ / "out/adapter_config.json")["r"], 4);
  EXPECT_GT(file_size(scratch_ / "out/adapter_model.safetensors"), 0);
  EXPECT_TRUE(
      mentions(step_error_of([&] { session.download_adapter(adapter, scratch_ / "out"); }), {"in use"}));
  session.delete_save(adapter);
  const std::vector<remote::SaveInfo> saves = session.saves(model.id());
  ASSERT_EQ(saves.size(), 2);
  EXPECT_TRUE(saves[0].path == state && saves[0].updates == 8 && saves[0].adapter.rank == 4);

  serve();
  EXPECT_TRUE(mentions(step_error_of([&] { model.forward(counting).get(); }), {"restarted", state}));
}

TEST_F(RemoteSteps, KeysAreKeptApart) {
  for (const char* folder : {"clients", "work"}) create_directory(scratch_ / folder);
  for (const char* name : {"server", "clients/alice", "clients/bob"})
    ASSERT_EQ(run_program({"keys", scratch_ / name}).status, 0);
  const std::string messages = serve({{"listen", "tcp://127.0.0.1:*"},
                                      {"server_key", scratch_ / "server.key_secret"},
                                      {"client_keys", scratch_ / "clients"},
                                      {"allow_dir", scratch_ / "work"}});
  const size_t start = messages.find("tcp://");
  remote::Service tcp{.endpoint = messages.substr(start, messages.find('\n', start) - start)};
  EXPECT_TRUE(
      mentions(step_error_of([&] { const remote::Session keyless(tcp); }), {"server_key and client_key"}));
  tcp.server_key = scratch_ / "server.key";
  tcp.client_key = scratch_ / "clients/alice.key_secret";
  const remote::Session alice(tcp);
  tcp.client_key = scratch_ / "clients/bob.key_secret";
  const remote::Session bob(tcp);

  const std::string path = alice.create_model({.rank = 2}).save_adapter("mine").get();
  EXPECT_TRUE(mentions(step_error_of([&] { bob.download_adapter(path, scratch_ / "out"); }), {"not_found"}));
  EXPECT_TRUE(mentions(step_error_of([&] { bob.delete_save(path); }), {"not_found"}));
  EXPECT_TRUE(bob.saves().empty());
  EXPECT_EQ(alice.saves().size(), 1);
}

// The test plays the service, for faults that a real one does not show on demand.
TEST_F(RemoteSteps, ARequestKeepsItsNumberUntilTheServiceTakesIt) {
  create_directory(local_.state_dir);
  std::unique_ptr<RequestSockets> sockets;
  std::vector<int64_t> numbers;
  std::promise<void> silent;
  const auto listen = [&] {
    sockets.reset();
    sockets = RequestSockets::bind(service_endpoint_in(local_.state_dir), {});
    sockets->start([&, own = sockets.get()](const Caller& caller, const std::optional<RequestFrame>& frame) {
      const Json request = unpack_outline(frame->bytes);
      Json reply = Json::parse(R"({"ok": true, "session": "s", "result": {"model": "m", "gradient_norm": 2},
          "base": {"name": "", "tokenizer": "", "vocabulary": 0, "max_length": 0, "max_rank": 0}})");
      if (request["op"] != "await") reply.erase("result");
      if (request.contains("number")) reply["future"] = "f";
      if (request["op"] == "optim_step") {
        numbers.push_back(request["number"]);
        if (numbers.size() == 3) return silent.set_value();
        if (numbers.size() < 3)
          reply = {{"ok", false},
                   {"error", {{"code", numbers.size() == 1 ? "failed" : "busy"}, {"message", "no"}}}};
      }
      reply["tag"] = request["tag"];
      own->reply(caller, pack_json(reply));
    });
  };
  listen();
  {
    const remote::Session session(local_);
    const remote::Model model = session.create_model();
    std::future<remote::Updated> refused = model.optim_step();
    std::future<remote::Updated> repeated = model.optim_step();
    model.optim_step();
    silent.get_future().wait();
    listen();
    EXPECT_EQ(step_error_of([&] { refused.get(); }), "failed: no");
    EXPECT_EQ(repeated.get().gradient_norm, 2);
  }
  sockets.reset();
  EXPECT_EQ(numbers, (std::vector<int64_t>{1, 1, 1, 1, 2}));
}

TEST_F(RemoteSteps, SilenceEndsInAnError) {
  const remote::Service absent{.state_dir = scratch_.path(), .timeout = std::chrono::milliseconds(1)};
  EXPECT_TRUE(
      mentions(step_error_of([&] { const remote::Session session(absent); }), {"no_answer", "troupe serve"}));
}

}  // namespace
}  // namespace troupe::test
