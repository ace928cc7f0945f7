// HTTP requests through one libcurl handle, with proxies and certificates taken from the Environment.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/environment.hpp"

namespace troupe {

// The server could not be reached, or could not answer for now.
class NetworkError : public std::runtime_error {
 public:
  explicit NetworkError(const std::string& reason, bool worth_retrying = true, std::chrono::seconds wait = {})
      : std::runtime_error(reason), worth_retrying_(worth_retrying), wait_(wait) {}

  bool worth_retrying() const { return worth_retrying_; }
  std::chrono::seconds wait() const { return wait_; }  // That the server asked for.

 private:
  bool worth_retrying_;
  std::chrono::seconds wait_;
};

struct HttpResponse {
  long status = 0;
  std::string origin;                          // Of the URL that answered, as origin_of gives it.
  std::map<std::string, std::string> headers;  // Names in lower case.
  std::string redirect;                        // An absolute URL, or empty.
  std::string error_body;                      // The first few kilobytes, unless it succeeded.

  bool succeeded() const { return status >= 200 && status < 300; }
  std::optional<std::string> header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::optional<std::string> bearer_token;
  int64_t first_byte = 0;
  std::chrono::duration<double> longest_silence{};
  // Gets the pieces of a successful response's body, and may throw. Without it the request is a HEAD.
  std::function<void(const HttpResponse& response, std::string_view piece)> on_body;
  std::optional<std::string> json_body;  // Makes it a POST, which needs `on_body` too.
  std::string user;                      // With `password`, for basic authentication.
  std::string password;
  std::stop_token stop;  // Ends the request within about a second, with a NetworkError.
};

class HttpClient {
 public:
  explicit HttpClient(Environment environment);

  // Follows no redirect. Throws NetworkError unless a whole response arrives, whatever its status.
  HttpResponse send(const HttpRequest& request);

 private:
  Environment environment_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// "scheme://host:port", or nothing unless the URL is a valid HTTP or HTTPS one.
std::optional<std::string> origin_of(const std::string& url);

// Percent-encodes all but the unreserved characters and those in `kept`.
std::string escape_for_url(std::string_view text, std::string_view kept = "");

}  // namespace troupe
