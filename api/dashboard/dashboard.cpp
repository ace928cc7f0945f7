#include "api/dashboard/dashboard.hpp"

#include <charconv>
#include <system_error>

#include "api/dashboard/access.hpp"
#include "api/dashboard/assets.hpp"
#include "api/dashboard/readings.hpp"
#include "api/http/http_server.hpp"
#include "core/error.hpp"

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

using Answer = HttpServer::Response;

std::string offered_token(const HttpServer::Request& request) {
  constexpr std::string_view scheme = "Bearer ";
  constexpr std::string_view key = "&token=";
  if (request.authorization.starts_with(scheme)) return request.authorization.substr(scheme.size());
  const std::string query = "&" + request.query;
  const size_t found = query.find(key);
  if (found == std::string::npos) return "";
  const std::string rest = query.substr(found + key.size());
  return rest.substr(0, rest.find('&'));
}

}  // namespace

class Dashboard::Server {
 public:
  Server(std::string endpoint, int port, const std::filesystem::path& token_file)
      : endpoint_(std::move(endpoint)), token_(token_file) {
    try {
      http_.emplace(loopback, port, [this](const HttpServer::Request& request) { return respond(request); });
    } catch (const std::system_error& error) {
      throw InputError("the dashboard cannot listen on {}:{}: {}; give another dashboard_port, or 0 for any",
                       loopback, port, error.code().message());
    }
  }

  std::string url() const {
    return fmt::format("http://{}:{}/?token={}", loopback, http_->port(), token_.text());
  }

 private:
  Answer respond(const HttpServer::Request& request) const {
    Answer answer = answer_to(request);
    answer.headers = {{"Content-Security-Policy", content_policy},
                      {"Cache-Control", "no-store"},
                      {"Cross-Origin-Resource-Policy", "same-origin"},
                      {"Referrer-Policy", "no-referrer"},
                      {"X-Content-Type-Options", "nosniff"}};
    if (answer.status == 401) answer.headers["WWW-Authenticate"] = "Bearer";
    if (answer.status == 405) answer.headers["Allow"] = "GET, HEAD";
    return answer;
  }

  Answer answer_to(const HttpServer::Request& request) const {
    if (!dashboard::names_loopback(request.host))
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
  std::optional<HttpServer> http_;
};

Dashboard::Dashboard(std::string service_endpoint, int port, const std::filesystem::path& token_file)
    : server_(std::make_unique<Server>(std::move(service_endpoint), port, token_file)) {}

Dashboard::~Dashboard() = default;

std::string Dashboard::url() const { return server_->url(); }

}  // namespace troupe
