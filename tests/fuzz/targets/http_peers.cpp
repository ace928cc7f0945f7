#include "tests/fuzz/targets/http_peers.hpp"

#include <algorithm>
#include <charconv>
#include <deque>
#include <mutex>

#include "api/http/http_server.hpp"
#include "config/resolution.hpp"
#include "io/hub/hub.hpp"
#include "job/trackers/tracker.hpp"
#include "tests/api/tinker/raw_client.hpp"

namespace troupe::test {
namespace {

using Path = std::filesystem::path;

HttpServer::Options with_bodies() { return {.handler_threads = 1, .largest_body = 1 << 20}; }

std::string_view take_until(std::string_view& text, std::string_view end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), taken.size() + end.size()));
  return taken;
}

// No reply can have a Location, by which the fuzzer could send a client to another host.
HttpServer::Response reply_in(std::string_view text) {
  constexpr std::array names{"content-range", "etag",          "link",          "ratelimit",    "retry-after",
                             "x-error-code",  "x-linked-etag", "x-linked-size", "x-repo-commit"};
  HttpServer::Response reply{.status = 0};
  const std::string_view status = take_until(text, "\n");
  std::from_chars(status.begin(), status.end(), reply.status);
  if (reply.status < 200 || reply.status > 599) throw InputError("a reply has no status");
  for (std::string_view line; !(line = take_until(text, "\n")).empty();) {
    const std::string_view name = take_until(line, ": ");
    if (std::ranges::count(names, name) > 0 && line.find('\r') == std::string_view::npos)
      reply.headers[std::string(name)] = line;
  }
  reply.body = text;
  return reply;
}

// Gives its replies in turn, whatever is asked, and then 404.
class ScriptedServer {
 public:
  explicit ScriptedServer(const Path& script) {
    const std::string text = read_file(script);
    for (std::string_view rest = text; !rest.empty();)
      replies_.push_back(reply_in(take_until(rest, "\n--\n")));
  }

  Environment named_in(const std::string& variable) const {
    Environment environment;
    environment.set(variable, fmt::format("http://127.0.0.1:{}", server_.port()));
    return environment;
  }

 private:
  void answer(const HttpServer::Exchange& exchange) {
    const std::lock_guard lock(mutex_);
    if (replies_.empty()) return exchange.respond({404});
    exchange.respond(std::move(replies_.front()));
    replies_.pop_front();
  }

  std::mutex mutex_;
  std::deque<HttpServer::Response> replies_;
  HttpServer server_{
      "127.0.0.1", 0, with_bodies(),
      [this](const HttpServer::Request&, const HttpServer::Exchange& exchange) { answer(exchange); }};
};

template <class Fetch>
void read_hub_replies(const Path& file, Fetch fetch) {
  const ScriptedServer hub(file);
  Environment environment = hub.named_in("HF_ENDPOINT");
  environment.set("HF_HOME", file.parent_path() / "hub");
  fetch(HubRequest{.name_or_path = "owner/tiny",
                   .on_warning = [](const std::string& warning) { throw InputError("{}", warning); },
                   .retry_pause = {}},
        environment);
}

}  // namespace

void read_http_requests(const Path& file) {
  const HttpServer server(
      "127.0.0.1", 0, with_bodies(),
      [](const HttpServer::Request&, const HttpServer::Exchange& exchange) { exchange.respond({200}); });
  RawClient client(server.port());
  client.send(read_file(file));
  client.end_sending();
  int last_status = 0;
  for (Received received; (received = client.receive()).status != 0;) last_status = received.status;
  if (last_status != 200) throw InputError("its last request was not served");
}

void read_hub_model_replies(const Path& file) { read_hub_replies(file, fetch_model); }

void read_hub_dataset_replies(const Path& file) {
  read_hub_replies(file, [](const HubRequest& request, const Environment& environment) {
    fetch_dataset(request, environment, [](const std::vector<std::string>& names, const auto& /*read*/) {
      return std::vector<Path>(names.begin(), names.end());
    });
  });
}

// A tracker refuses a reply with any std::exception.
void read_mlflow_replies(const Path& file) {
  static const Settings settings =
      parse_settings(resolve_settings({{"model_name_or_path", {"model", "the test"}}}, 1, 1));
  const ScriptedServer mlflow(file);
  const StepSchedule schedule(settings, {.train_rows = 100});
  const auto tracker = make_mlflow_tracker({settings, {"run"}}, mlflow.named_in("MLFLOW_TRACKING_URI"));
  try {
    tracker->open(StartingLog(History(schedule, 1, false)), {});
  } catch (const std::exception& error) {
    throw InputError("{}", error.what());
  }
}

}  // namespace troupe::test
