#include "api/dashboard/dashboard.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "api/dashboard/readings.hpp"
#include "api/http/http_server.hpp"
#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

struct Asset {
  std::string text;
  const char* media_type;
};

struct Embedded {
  std::string_view name;
  std::string_view text;
};

constexpr auto files = std::to_array<Embedded>({
#include <assets.inc>
});

const char* media_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "application/octet-stream";
}

// The page names the other files with {{token}} in their addresses, and that is filled in.
std::optional<Asset> find_asset(std::string_view name, std::string_view token) {
  constexpr std::string_view blank = "{{token}}";
  for (const Embedded& file : files) {
    if (file.name != name) continue;
    std::string text(file.text);
    for (size_t at = text.find(blank); at != std::string::npos; at = text.find(blank, at))
      text.replace(at, blank.size(), token);
    return Asset{std::move(text), media_type_of(name)};
  }
  return std::nullopt;
}

// Who may see the dashboard: whoever has its token, and names this host as loopback.
class Token {
 public:
  // Reads the file, or else draws 128 bits and keeps them there, for its owner alone. The path may be empty.
  explicit Token(const std::filesystem::path& file);

  const std::string& text() const { return text_; }

  // Its time does not tell how much of a guess was right.
  bool matches(std::string_view guess) const;

 private:
  std::string text_;
};

namespace fs = std::filesystem;

constexpr size_t token_bytes = 16;

Token::Token(const fs::path& file) : text_(random_token(token_bytes)) {
  if (file.empty()) return;
  const File kept(file, File::Mode::update);
  if (kept.size() == 0) {
    fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
    kept.write(0, text_.data(), std::ssize(text_));
    return;
  }
  text_ = read_file(file);
  if (text_.ends_with('\n')) text_.pop_back();
  if (text_.size() != 2 * token_bytes || text_.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InputError("{} does not hold a token of {} hexadecimal digits; delete it to get a new one",
                     file.string(), 2 * token_bytes);
  }
}

bool Token::matches(std::string_view guess) const {
  return guess.size() == text_.size() && CRYPTO_memcmp(guess.data(), text_.data(), text_.size()) == 0;
}

// Takes a Host header. Any other name may be a foreign site's that was pointed here. Any port will do, since
// a tunnel changes it.
bool names_loopback(std::string_view host) {
  const size_t last = host.find_last_not_of("0123456789");
  if (last != std::string_view::npos && host[last] == ':') host = host.substr(0, last);
  return host == "127.0.0.1" || host == "localhost" || host == "[::1]";
}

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

std::optional<int64_t> job_id_after(std::string_view start, std::string_view path) {
  if (!path.starts_with(start)) return std::nullopt;
  int64_t id = 0;
  const char* end = std::from_chars(path.data() + start.size(), path.data() + path.size(), id).ptr;
  return id > 0 && end == path.data() + path.size() ? std::optional(id) : std::nullopt;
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
    if (!names_loopback(request.host))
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
    const auto read = [&](const auto& reader, auto... arguments) {
      ServiceClient service(endpoint_, {}, service_timeout);
      return reader(service, arguments...);
    };
    if (path == "/metrics")
      return {200, read(dashboard::read_metrics), "text/plain; version=0.0.4; charset=utf-8"};
    if (path == "/api/overview") return {200, read(dashboard::read_overview), json};
    if (const std::optional<int64_t> id = job_id_after("/api/jobs/", path))
      return {200, read(dashboard::read_job, *id), json};
    if (const std::optional<int64_t> id = job_id_after("/api/curves/", path))
      return {200, read(dashboard::read_curves, *id), json};
    if (path.starts_with('/')) {
      auto asset = find_asset(path == "/" ? "index.html" : path.substr(1), token_.text());
      if (asset) return {200, std::move(asset->text), asset->media_type};
    }
    return {404, "There is no such page.\n"};
  }

  const std::string endpoint_;
  const Token token_;
  std::optional<HttpServer> http_;
};

Dashboard::Dashboard(std::string service_endpoint, int port, const std::filesystem::path& token_file)
    : server_(std::make_unique<Server>(std::move(service_endpoint), port, token_file)) {}

Dashboard::~Dashboard() = default;

std::string Dashboard::url() const { return server_->url(); }

}  // namespace troupe
