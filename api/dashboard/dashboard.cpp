#include "api/dashboard/dashboard.hpp"

#include <httplib.h>

#include <charconv>
#include <thread>

#include "api/dashboard/access.hpp"
#include "api/dashboard/assets.hpp"
#include "api/dashboard/bounded_server.hpp"
#include "api/dashboard/readings.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr const char* loopback = "127.0.0.1";
constexpr auto service_timeout = 3s;

// Trusted types make the browser refuse to parse any string as HTML.
constexpr const char* content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'";

struct Answer {
  int status = 200;
  std::string body;
  const char* media_type = "text/plain; charset=utf-8";
};

std::string offered_token(const httplib::Request& request) {
  constexpr std::string_view scheme = "Bearer ";
  const std::string header = request.get_header_value("Authorization");
  return header.starts_with(scheme) ? header.substr(scheme.size()) : request.get_param_value("token");
}

// The library's default would let a second server share the port.
void allow_quick_restart(socket_t socket) {
  const int yes = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
}

}  // namespace

class Dashboard::Server {
 public:
  Server(std::string endpoint, int port, const std::filesystem::path& token_file)
      : endpoint_(std::move(endpoint)), token_(token_file) {
    configure();
    port_ = port == 0 ? http_.bind_to_any_port(loopback) : http_.bind_to_port(loopback, port) ? port : -1;
    if (port_ < 0) {
      throw InputError("the dashboard cannot listen on {}:{}: {}; give another dashboard_port, or 0 for any",
                       loopback, port, system_reason());
    }
    listener_ = std::jthread([this] {
      http_.listen_after_bind();
      has_ended_ = true;
    });
    // stop() does nothing until then.
    while (!http_.is_running() && !has_ended_) std::this_thread::sleep_for(1ms);
  }

  ~Server() { http_.stop(); }

  std::string url() const { return fmt::format("http://{}:{}/?token={}", loopback, port_, token_.text()); }

 private:
  void configure() {
    http_.set_socket_options(allow_quick_restart).set_tcp_nodelay(true);
    http_.set_default_headers({{"Content-Security-Policy", content_policy},
                               {"Cache-Control", "no-store"},
                               {"Cross-Origin-Resource-Policy", "same-origin"},
                               {"Referrer-Policy", "no-referrer"},
                               {"X-Content-Type-Options", "nosniff"}});
    // The library has not read the body by then, and never does.
    http_.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      respond(request, response);
      return httplib::Server::HandlerResponse::Handled;
    });
  }

  void respond(const httplib::Request& request, httplib::Response& response) const {
    const Answer answer = answer_to(request);
    response.status = answer.status;
    response.set_content(answer.body, answer.media_type);
    if (answer.status == 401) response.set_header("WWW-Authenticate", "Bearer");
    if (answer.status == 405) response.set_header("Allow", "GET, HEAD");
    // The library has no other way to turn off ranges, or Brotli, which would take a core from the jobs.
    auto& plain = const_cast<httplib::Request&>(request);
    plain.ranges.clear();
    plain.headers.erase("Accept-Encoding");
  }

  Answer answer_to(const httplib::Request& request) const {
    if (!dashboard::names_loopback(request.get_header_value("Host")))
      return {403, "The dashboard answers only as 127.0.0.1, [::1] or localhost.\n"};
    if (!token_.matches(offered_token(request)))
      return {401, "The token is missing or wrong. Open the whole address that `troupe serve` printed.\n"};
    if (request.method != "GET" && request.method != "HEAD") return {405, "The dashboard is read-only.\n"};
    try {
      return route(request.path);
    } catch (const dashboard::NoSuchJob& error) {
      return {404, error.what()};
    } catch (const std::exception& error) {
      return {503, error.what()};
    }
  }

  Answer route(std::string_view path) const {
    constexpr const char* json = "application/json";
    constexpr std::string_view jobs = "/api/jobs/";
    const auto read = [&](const auto& reader, auto... arguments) {
      ServiceClient service(endpoint_, {}, service_timeout);
      return reader(service, arguments...);
    };
    if (path == "/metrics")
      return {200, read(dashboard::read_metrics), "text/plain; version=0.0.4; charset=utf-8"};
    if (path == "/api/overview") return {200, read(dashboard::read_overview), json};
    if (path.starts_with(jobs)) {
      int64_t job_id = 0;
      const char* end = std::from_chars(path.data() + jobs.size(), path.data() + path.size(), job_id).ptr;
      if (job_id > 0 && end == path.data() + path.size())
        return {200, read(dashboard::read_job, job_id), json};
    } else if (path.starts_with('/')) {
      auto asset = dashboard::find_asset(path == "/" ? "index.html" : path.substr(1), token_.text());
      if (asset) return {200, std::move(asset->text), asset->media_type};
    }
    return {404, "There is no such page.\n"};
  }

  const std::string endpoint_;
  const dashboard::Token token_;
  dashboard::BoundedServer http_;
  int port_ = 0;
  std::atomic<bool> has_ended_ = false;
  std::jthread listener_;
};

Dashboard::Dashboard(std::string service_endpoint, int port, const std::filesystem::path& token_file)
    : server_(std::make_unique<Server>(std::move(service_endpoint), port, token_file)) {}

Dashboard::~Dashboard() = default;

std::string Dashboard::url() const { return server_->url(); }

}  // namespace troupe
