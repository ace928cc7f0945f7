#include "io/hub/http_client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <initializer_list>
#include <utility>

#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_error_bytes = 4096;

// What libcurl's callbacks share during one request. No exception may pass through libcurl.
struct Transfer {
  const HttpRequest& request;
  CURL* handle;
  HttpResponse response;
  Clock::time_point last_heard = Clock::now();
  std::exception_ptr failure;
};

size_t receive_header(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.last_heard = Clock::now();
  const std::string_view line(data, bytes);
  const size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {
    // A proxy's or an interim response may have come first.
    transfer.response.headers.clear();
  } else if (colon != std::string_view::npos) {
    const size_t begin = line.find_first_not_of(" \t\r\n", colon + 1);
    if (begin == std::string_view::npos) return bytes;
    const size_t end = line.find_last_not_of(" \t\r\n") + 1;
    transfer.response.headers[lower_case(line.substr(0, colon))] = line.substr(begin, end - begin);
  }
  return bytes;
}

size_t receive_body(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  curl_easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  try {
    if (transfer.response.succeeded()) {
      transfer.request.on_body(transfer.response, {data, bytes});
    } else {
      std::string& kept = transfer.response.error_body;
      kept.append(data, std::min(bytes, most_error_bytes - kept.size()));
    }
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
  transfer.last_heard = Clock::now();
  return bytes;
}

// libcurl calls this about once a second while nothing arrives.
int has_stalled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.request.stop.stop_requested()) return 1;
  return Clock::now() - transfer.last_heard > transfer.request.longest_silence ? 1 : 0;
}

std::string first_set(const Environment& environment, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = environment.get(name)) return *value;
  }
  return "";
}

void configure_route(CURL* handle, const Environment& environment, const std::string& url) {
  // Empty strings keep libcurl from reading the process's own variables.
  const std::string proxy =
      lower_case(url).starts_with("https:")
          ? first_set(environment, {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
          : first_set(environment, {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  curl_easy_setopt(handle, CURLOPT_PROXY, proxy.c_str());
  curl_easy_setopt(handle, CURLOPT_NOPROXY, first_set(environment, {"no_proxy", "NO_PROXY"}).c_str());

  const std::string bundle =
      first_set(environment, {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  const std::string folder = first_set(environment, {"SSL_CERT_DIR"});
  if (!bundle.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle.c_str());
  if (!folder.empty()) curl_easy_setopt(handle, CURLOPT_CAPATH, folder.c_str());
}

[[noreturn]] void throw_failure(CURLcode code, const char* detail, const HttpRequest& request) {
  if (request.stop.stop_requested()) throw NetworkError("the request was stopped", /*worth_retrying=*/false);
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    throw NetworkError(fmt::format("nothing arrived for {} s", request.longest_silence.count()));
  }
  const std::string reason = *detail != '\0' ? detail : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    throw NetworkError(reason + "; CURL_CA_BUNDLE names the certificates to trust", /*worth_retrying=*/false);
  }
  throw NetworkError(reason);
}

CURL* make_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) throw RunError("cannot start libcurl: {}", curl_easy_strerror(started));
  return handle;
}

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return "";
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return lower_case(text);
}

}  // namespace

std::optional<std::string> HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  if (found == headers.end()) return std::nullopt;
  return found->second;
}

HttpClient::HttpClient(Environment environment)
    : environment_(std::move(environment)), handle_(make_handle(), curl_easy_cleanup) {}

HttpResponse HttpClient::send(const HttpRequest& request) {
  CURL* handle = handle_.get();
  Transfer transfer{request, handle};
  std::array<char, CURL_ERROR_SIZE> detail{};

  // Resetting keeps the open connections.
  curl_easy_reset(handle);
  configure_route(handle, environment_, request.url);
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "troupe");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L * 1024);
  // Sizes and ranges must count the file's own bytes.
  curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "identity");
  if (request.first_byte > 0) {
    curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
  if (request.bearer_token) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token->c_str());
  } else if (!request.user.empty()) {
    curl_easy_setopt(handle, CURLOPT_USERNAME, request.user.c_str());
    curl_easy_setopt(handle, CURLOPT_PASSWORD, request.password.c_str());
  }
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      request.json_body ? curl_slist_append(nullptr, "Content-Type: application/json") : nullptr,
      curl_slist_free_all);
  if (request.json_body) {
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.json_body->c_str());
  }
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, has_stalled);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode code = curl_easy_perform(handle);
  char* redirect = nullptr;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  // The handle outlives this frame, and must keep no pointer into it.
  curl_easy_reset(handle);

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw_failure(code, detail.data(), request);
  transfer.response.origin = origin_of(request.url).value_or("");
  return std::move(transfer.response);
}

std::optional<std::string> origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const std::string scheme = part_of(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return fmt::format("{}://{}:{}", scheme, part_of(parsed.get(), CURLUPART_HOST),
                     part_of(parsed.get(), CURLUPART_PORT));
}

std::string escape_for_url(std::string_view text, std::string_view kept) {
  const std::string plain = fmt::format("-._~{}", kept);
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if ((byte < 128 && std::isalnum(byte) != 0) || plain.find(letter) != std::string::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("%{:02X}", byte);
    }
  }
  return escaped;
}

}  // namespace troupe
