#include "api/tinker/tinker_gateway.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <system_error>

#include "api/http/http_server.hpp"
#include "api/tinker/addresses.hpp"
#include "api/tinker/api_keys.hpp"
#include "api/tinker/json_requests.hpp"
#include "api/tinker/protobuf_bodies.hpp"
#include "api/tinker/responses.hpp"
#include "core/error.hpp"

namespace troupe::tinker {
namespace {

constexpr std::string_view api_root = "/api/v1/";
constexpr std::string_view download_root = "/download/";
constexpr int64_t link_seconds = 3600;

// The routes that need no desk. Each pending sample holds a connection, and the SDK's own bound is 2,000.
const std::map<std::string_view, const char*> fixed_answers{
    {"client/config", R"({"sample_max_concurrent_requests": 256})"},
    {"client/dynamic_config", "{}"},
    {"healthz", R"({"status": "ok"})"},
    {"telemetry", R"({"status": "accepted"})"},
};

// A download takes two descriptors, and the rest of the service keeps half of them.
int most_connections() {
  rlimit files{};
  TROUPE_ASSERT(::getrlimit(RLIMIT_NOFILE, &files) == 0);
  return static_cast<int>(std::min<rlim_t>(4096, files.rlim_cur / 4));
}

std::string header_of(const HttpServer::Request& request, const char* name) {
  const auto found = request.headers.find(name);
  return found == request.headers.end() ? "" : found->second;
}

// A * in the pattern stands for any segment that is not empty.
bool fits(const std::vector<std::string>& segments, std::initializer_list<std::string_view> pattern) {
  return std::ranges::equal(segments, pattern, [](const std::string& segment, std::string_view wanted) {
    return wanted == "*" ? !segment.empty() : segment == wanted;
  });
}

// Whose request is being answered.
struct Caller {
  size_t key;
  HttpServer::Exchange exchange;
};

template <class Work>
void respond_to_faults(const HttpServer::Exchange& exchange, const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    exchange.respond(error_response(400, error.what()));
  } catch (const std::exception& error) {
    exchange.respond(error_response(failure_status, error.what()));
  }
}

// Its methods run only on the server's threads, which end before it does.
class Routes {
 public:
  Routes(const std::filesystem::path& key_file, steps::CallAddress desk)
      : keys_(read_or_create_tinker_keys(key_file)), desk_(std::move(desk)) {}

  std::optional<Response> screen(const HttpServer::Request& request) const {
    if (request.path.starts_with(download_root)) {
      if (grant_of(request) && !request.headers.contains("content-length")) return std::nullopt;
      return error_response(
          403, "this is no GET of a link that still holds; call get_external_weights_urls again");
    }
    if (key_of(request)) return std::nullopt;
    return error_response(401,
                          "the API key is missing or wrong; use a line of the file tinker_api_key in the "
                          "service's state folder");
  }

  void answer(const HttpServer::Request& request, const HttpServer::Exchange& exchange) const {
    respond_to_faults(exchange, [&] {
      if (request.path.starts_with(download_root)) return download(request, exchange);
      if (request.path.starts_with(api_root) && route(request, {key_of(request).value(), exchange})) return;
      exchange.respond(
          error_response(404, fmt::format("troupe does not serve {} {}; its manual's steps.md lists "
                                          "what it serves of the Tinker API",
                                          request.method, request.path.substr(0, 200))));
    });
  }

 private:
  using Continuation = std::function<void(const steps::Reply&)>;

  std::optional<size_t> key_of(const HttpServer::Request& request) const {
    return keys_.find(header_of(request, "x-api-key"));
  }

  std::optional<Grant> grant_of(const HttpServer::Request& request) const {
    if (request.method != "GET" && request.method != "HEAD") return std::nullopt;
    const std::string_view rest = std::string_view(request.path).substr(download_root.size());
    return links_.grant(rest.substr(0, rest.find('/')), std::time(nullptr));
  }

  // A refusal goes to the client, and any other reply to `then`.
  void ask(const Caller& caller, steps::Request request, Continuation then) const {
    auto answer = [exchange = caller.exchange, next = std::move(then)](steps::Reply reply) {
      exchange.resume([exchange, next, own = std::move(reply)] {
        const auto* refusal = std::get_if<steps::reply::Refusal>(&own);
        respond_to_faults(exchange,
                          [&] { refusal ? exchange.respond(refusal_response(*refusal)) : next(own); });
      });
    };
    desk_.send(steps::Call{keys_.owner(caller.key), std::move(request), std::move(answer)});
  }

  void relay(const Caller& caller, steps::Request request, Wording wording) const {
    ask(caller, std::move(request),
        [exchange = caller.exchange, word = std::move(wording)](const steps::Reply& reply) {
          exchange.respond(word(reply));
        });
  }

  void relay(const Caller& caller, steps::Request request) const {
    Wording wording = wording_for(request);
    relay(caller, std::move(request), std::move(wording));
  }

  // False for a route that is not served.
  bool route(const HttpServer::Request& request, const Caller& caller) const {
    const std::string_view name = std::string_view(request.path).substr(api_root.size());
    if (const auto fixed = fixed_answers.find(name); fixed != fixed_answers.end()) {
      caller.exchange.respond(fixed_json(fixed->second));
      return true;
    }
    const std::vector<std::string> path = path_segments(name);
    if (request.method == "POST") return post(name, path, request.body, caller);
    if (request.method == "GET") return get(path, request, caller);
    if (request.method != "DELETE" || !fits(path, {"training_runs", "*", "checkpoints", "*", "*"}))
      return false;
    relay(caller, steps::request::DeleteSave{fmt::format("tinker://{}/{}/{}", path[1], path[3], path[4])});
    return true;
  }

  bool post(std::string_view name, const std::vector<std::string>& path, const std::string& body,
            const Caller& caller) const {
    if (name == "forward_backward") {
      relay(caller, read_pass(body));
    } else if (name == "weights_info") {
      describe_save(caller, read_tinker_path(body));
    } else if (fits(path, {"sessions", "*", "finish"})) {
      relay(caller, steps::request::FinishSession{path[1]});
    } else if (std::optional<steps::Request> request = read_json_request(name, body)) {
      relay(caller, std::move(*request));
    } else {
      return false;
    }
    return true;
  }

  bool get(const std::vector<std::string>& path, const HttpServer::Request& request,
           const Caller& caller) const {
    if (fits(path, {"get_server_capabilities"})) {
      relay(caller, steps::request::Describe{});
    } else if (fits(path, {"samplers", "*"})) {
      relay(caller, steps::request::DescribeSampler{path[1]});
    } else if (fits(path, {"checkpoints"})) {
      list_saves(caller, "", request.query);
    } else if (fits(path, {"training_runs", "*"})) {
      describe_run(caller, path[1]);
    } else if (fits(path, {"training_runs", "*", "checkpoints"})) {
      list_saves(caller, path[1], request.query);
    } else if (fits(path, {"training_runs", "*", "checkpoints", "external_weights", "*",
                           "external_weights_urls"})) {
      give_links(caller, fmt::format("tinker://{}/external_weights/{}", path[1], path[4]), request);
    } else {
      return false;
    }
    return true;
  }

  void list_saves(const Caller& caller, const std::string& model, const std::string& query) const {
    const int64_t offset = query_count(query, "offset", 0);
    const int64_t limit = query_count(query, "limit", INT32_MAX);
    relay(caller, steps::request::ListSaves{model}, [offset, limit](const steps::Reply& reply) {
      return checkpoints_response(std::get<steps::reply::Saves>(reply), offset, limit);
    });
  }

  void describe_save(const Caller& caller, const std::string& path) const {
    ask(caller, steps::request::ListSaves{}, [this, caller, path](const steps::Reply& listed) {
      const auto& saves = std::get<steps::reply::Saves>(listed).saves;
      const auto save = std::ranges::find(saves, path, &steps::reply::SaveInfo::path);
      if (save == saves.end()) {
        return caller.exchange.respond(
            error_response(404, fmt::format("there is no save {}; list_user_checkpoints shows yours", path)));
      }
      relay(caller, steps::request::Describe{}, [shape = save->shape](const steps::Reply& base) {
        return weights_info_response(std::get<steps::reply::Base>(base), shape);
      });
    });
  }

  // A model that has ended is known by its saves.
  void describe_run(const Caller& caller, const std::string& model) const {
    ask(caller, steps::request::ListSaves{model}, [this, caller, model](const steps::Reply& listed) {
      const auto& saves = std::get<steps::reply::Saves>(listed);
      steps::Request about = steps::request::Describe{};
      if (saves.saves.empty()) about = steps::request::DescribeModel{model};
      relay(caller, std::move(about),
            [model, owner = keys_.owner(caller.key), saves](const steps::Reply& base) {
              return training_run_response(model, owner, std::get<steps::reply::Base>(base), saves,
                                           std::time(nullptr));
            });
    });
  }

  // The links name the service as its caller did, so they also lead through a tunnel or a proxy.
  void give_links(const Caller& caller, const std::string& save, const HttpServer::Request& request) const {
    const int64_t expires = std::time(nullptr) + link_seconds;
    const std::string folder_url =
        fmt::format("{}://{}{}{}/", header_of(request, "x-forwarded-proto") == "https" ? "https" : "http",
                    checked_host(request.host), download_root, links_.token({caller.key, expires, save}));
    relay(caller, steps::request::FindFiles{save}, [folder_url, expires](const steps::Reply& reply) {
      return links_response(std::get<steps::reply::Files>(reply), folder_url, expires);
    });
  }

  void download(const HttpServer::Request& request, const HttpServer::Exchange& exchange) const {
    const std::optional<Grant> grant = grant_of(request);
    if (!grant) return exchange.respond(screen(request).value());  // It has expired since it was screened.
    const std::string name = request.path.substr(request.path.rfind('/') + 1);
    relay({grant->key, exchange}, steps::request::FindFiles{grant->save}, [name](const steps::Reply& reply) {
      const auto& files = std::get<steps::reply::Files>(reply).by_name;
      const auto found = files.find(name);
      if (found == files.end()) return error_response(404, "the save has no such file");
      return Response{.media_type = "application/octet-stream",
                      .headers = {{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}},
                      .file = std::make_shared<File>(found->second, File::Mode::read)};
    });
  }

  const ApiKeys keys_;
  const LinkSigner links_;
  const steps::CallAddress desk_;
};

HttpServer::Options server_options(const Routes& routes) {
  return {.handler_threads = 4,
          .most_connections = most_connections(),
          .busy_status = 429,
          .largest_body = steps::largest_request,
          .most_body_bytes = 8 * steps::largest_request,
          .head_time = std::chrono::seconds(30),
          .body_time = std::chrono::seconds(30),
          .slowest_rate = 32 << 10,
          .screen = [&routes](const HttpServer::Request& request) { return routes.screen(request); },
          .refusal = error_response};
}

}  // namespace
}  // namespace troupe::tinker

namespace troupe {

struct TinkerGateway::Parts {
  Parts(const std::string& host, int port, const std::filesystem::path& key_file, steps::CallAddress desk)
      : routes(key_file, std::move(desk)),
        server(host, port, tinker::server_options(routes),
               [this](const HttpServer::Request& request, const HttpServer::Exchange& exchange) {
                 routes.answer(request, exchange);
               }) {}

  tinker::Routes routes;
  HttpServer server;
};

TinkerGateway::TinkerGateway(const std::string& host, int port, const std::filesystem::path& key_file,
                             steps::CallAddress desk) {
  if (port < 0 || port > UINT16_MAX)
    throw InputError("tinker_port is {}; give one from 1 to {}, or 0 for any", port, UINT16_MAX);
  try {
    parts_ = std::make_unique<Parts>(host, port, key_file, std::move(desk));
  } catch (const std::system_error& error) {
    throw InputError(
        "the Tinker gateway cannot listen on {}:{}: {}; give an IP address of this machine, and a free "
        "tinker_port or 0 for any",
        host, port, error.code().message());
  }
}

TinkerGateway::~TinkerGateway() = default;

int TinkerGateway::port() const { return parts_->server.port(); }

}  // namespace troupe
