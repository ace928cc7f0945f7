// The step service on the GPUs: that clients get their solo bits, and what sharing passes gains.
#include <csignal>
#include <fstream>
#include <future>
#include <iterator>
#include <thread>

#include "comm/control/service_client.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "tests/cuda/check/speed_job.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {
namespace {

// `troupe serve` with a base, for as long as this lives.
class ServedBase {
 public:
  ServedBase(const Stage& stage, const test::Flags& flags)
      : state_(std::filesystem::temp_directory_path()),
        client_(service_endpoint_in(state_.path()), {}, std::chrono::seconds(60)) {
    using test::operator|;
    test::Words words =
        test::command("serve", flags | test::Flags{{"state_dir", state_.path()}, {"max_restarts", "0"}});
    words.insert(words.begin(),
                 {"/bin/sh", "-c", R"(echo $$ > "$0" && exec "$@")", pid_file(), stage.options.troupe});
    ended_ = std::async(std::launch::async,
                        [&stage, words] { stage.runner.run(words, std::chrono::seconds(300)); });
  }
  ServedBase(const ServedBase&) = delete;
  ServedBase& operator=(const ServedBase&) = delete;
  ~ServedBase() {
    if (std::ifstream file(pid_file()); !has_ended() && file)
      ::kill(*std::istream_iterator<pid_t>(file), SIGTERM);
  }

  Json ask(const Json& request) {
    while (!has_ended() && !std::filesystem::exists(state_.path() / "troupe.sock"))
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (has_ended()) ended_.get();
    Json reply = client_.ask(request);
    if (reply.contains("error")) throw RunError("{}", reply["error"].dump());
    return reply;
  }

  Json result_of(const Json& submitted) {
    while (true) {
      const Json reply = ask({{"op", "await"}, {"future", submitted.at("future")}, {"wait", 5}});
      if (reply.at("done") == true) return reply.at("result");
    }
  }

 private:
  std::string pid_file() const { return state_.path() / "pid"; }
  bool has_ended() const {
    return !ended_.valid() || ended_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  TemporaryFolder state_;
  ServiceClient client_;
  std::future<void> ended_;
};

struct ClientsRun {
  std::vector<Json> results;  // By client.
  double seconds = 0;         // Of the steps.
};

constexpr int64_t client_steps = 3;
constexpr int64_t client_row = 32;

Json row_of_client(int64_t client, int64_t step) {
  std::vector<int64_t> ids;
  for (int64_t i = 0; i <= client_row - client % 3; ++i) ids.push_back(RandomKey(client)[step][i].below(61));
  return {{"tokens", std::vector(ids.begin(), ids.end() - 1)},
          {"targets", std::vector(ids.begin() + 1, ids.end())},
          {"weights", std::vector(ids.size() - 1, 1.0)}};
}

// Each client takes some steps on one short row, and then samples.
ClientsRun run_clients(ServedBase& base, int64_t clients, bool together) {
  const Json session = base.ask({{"op", "open_session"}}).at("session");
  std::vector<Json> models;
  models.reserve(clients);
  for (int64_t client = 0; client < clients; ++client) {
    models.push_back(base.result_of(base.ask({{"op", "create_model"},
                                              {"session", session},
                                              {"number", client},
                                              {"rank", 8 << client % 2},
                                              {"seed", client}}))
                         .at("model"));
  }
  ClientsRun run{std::vector<Json>(clients)};
  const auto for_each_client = [&](const std::function<Json(int64_t)>& request) {
    std::vector<Json> submitted;
    for (int64_t client = 0; client < clients; ++client) {
      submitted.push_back(base.ask(request(client)));
      if (!together) base.result_of(submitted.back());
    }
    for (int64_t client = 0; client < clients; ++client)
      run.results[client].push_back(base.result_of(submitted[client]));
  };
  const Clock::time_point start = Clock::now();
  for (int64_t step = 0; step < client_steps; ++step) {
    for_each_client([&](int64_t client) -> Json {
      return {{"op", "forward_backward"},
              {"model", models[client]},
              {"number", 2 * step + 1},
              {"data", Json::array({row_of_client(client, step)})}};
    });
    for_each_client([&](int64_t client) -> Json {
      return {{"op", "optim_step"}, {"model", models[client]}, {"number", 2 * step + 2}};
    });
  }
  run.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  for_each_client([&](int64_t client) -> Json {
    return {{"op", "save"},
            {"model", models[client]},
            {"number", 2 * client_steps + 1},
            {"kind", "sampler_weights"},
            {"sampler_number", client}};
  });
  for_each_client([&](int64_t client) -> Json {
    const Json sampler = std::exchange(run.results[client].back(), nullptr).at("sampler");
    return {{"op", "sample"},      {"sampler", sampler}, {"number", 0},
            {"tokens", {1, 2, 3}}, {"max_tokens", 4},    {"seed", client}};
  });
  return run;
}

std::string compare_with_solo(const Stage& stage, const test::Flags& flags) {
  const int64_t clients = stage.options.tiny ? 3 : 16;
  ServedBase base(stage, flags);
  const ClientsRun alone = run_clients(base, clients, false);
  const ClientsRun together = run_clients(base, clients, true);
  const Json ranks = base.ask({{"op", "steps"}}).at("ranks");
  if (ranks.at("restarts") != 0) throw RunError("the ranks restarted");
  for (int64_t client = 0; client < clients; ++client) {
    if (const Json changes = Json::diff(alone.results[client], together.results[client]); !changes.empty())
      throw RunError("client {} got {} other numbers in company than alone, first {}", client, changes.size(),
                     changes[0].dump());
  }
  std::string shared = fmt::format("the same bits in {} shared passes", ranks.at("shared_passes").dump());
  if (stage.options.tiny) return shared;
  return fmt::format("{}; a step of {} clients takes {:.1f} ms together, and {:.1f} ms in turn", shared,
                     clients, 1e3 * together.seconds / client_steps, 1e3 * alone.seconds / client_steps);
}

}  // namespace

void check_steps(const Stage& stage) {
  using test::operator|;
  write_model(config_of(speed_shapes(stage)[0]), 0.02, stage.work / "base");
  const test::Flags base{{"base_model", stage.work / "base"},
                         {"max_length", "256"},
                         {"max_lora_rank", "16"},
                         {"resident_lora_ranks", "256"},
                         {"sampling_batch_size", "16"}};
  stage.report.item("clients on one GPU", [&] { return compare_with_solo(stage, base); });
  stage.report.item("clients on 2 tensor ranks, in 4 bits", [&] {
    return compare_with_solo(
        stage, base | test::Flags{{"tensor_parallel_size", "2"}, {"slots", "2"}, {"load_in_4bit", "true"}});
  });
}

}  // namespace troupe::gpu_check
