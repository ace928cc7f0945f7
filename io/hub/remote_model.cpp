#include "io/hub/remote_model.hpp"

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

#include "core/error.hpp"
#include "io/hub/sha256.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int most_redirects = 10;

// Without its quotes, or empty if it is unfit to name a blob.
std::string plain_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const bool fit = etag.size() <= 128 && escape_for_url(etag) == etag && etag.find('.') == std::string::npos;
  return fit ? etag : "";
}

std::optional<int64_t> plain_size(const std::string& text) {
  int64_t size = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, size).ptr != end || size < 0) return std::nullopt;
  return size;
}

// The hub describes a large file in the redirect that leads to its storage.
bool describes_file(const HttpResponse& response) {
  return response.header("x-linked-etag") && response.header("x-linked-size");
}

// The hub writes RateLimit as "api";r=0;t=55, where t is the seconds until it takes requests again.
std::chrono::seconds wait_asked_in(const HttpResponse& response) {
  const std::string limit = response.status == 429 ? response.header("ratelimit").value_or("") : "";
  const size_t key = limit.find("t=");
  const std::string reset =
      key == std::string::npos ? "" : limit.substr(key + 2, limit.find_first_of(";,", key) - key - 2);
  return std::chrono::seconds(std::max(plain_size(reset).value_or(0),
                                       plain_size(response.header("retry-after").value_or("")).value_or(0)));
}

bool lacks_file(const HttpResponse& response) {
  return response.status == 404 &&
         response.header("x-error-code").value_or("EntryNotFound") == "EntryNotFound";
}

// The query of the URL in `Link: <URL>; rel="next"`. A mirror's link may lead to the hub itself, so its host
// is not used.
std::string next_page_query(const HttpResponse& response) {
  const std::string links = response.header("link").value_or("");
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t end = links.rfind('>', relation);
  const size_t start = links.find('?', links.rfind('<', end));
  if (end == std::string::npos || start > end)
    throw NetworkError("the link to a listing's next page has no query", /*worth_retrying=*/false);
  return links.substr(start, end - start);
}

}  // namespace

RemoteModel::RemoteModel(const HubRequest& request, const HubSettings& settings,
                         const Environment& environment)
    : request_(request), settings_(settings), client_(environment) {}

Lookup RemoteModel::look_up(const std::string& revision, const std::string& file, int attempts) {
  for (int failures = 0;;) {
    try {
      const HttpResponse response =
          send({.url = url_of(revision, file), .longest_silence = settings_.lookup_timeout});
      if (lacks_file(response)) return {.surely_absent = response.header("x-repo-commit").has_value()};
      check_status(response, file);
      return {.file = describe(response, revision, file)};
    } catch (const NetworkError& error) {
      pause_or_give_up(error, ++failures, attempts);
    }
  }
}

void RemoteModel::read_pages(const std::string& route, int attempts,
                             const std::function<void(const std::string&)>& on_page) {
  constexpr int most_pages = 10'000;
  constexpr size_t largest_page = 64 << 20;
  std::string url = fmt::format("{}/api/{}/{}", settings_.endpoint, repository(), route);
  for (int pages = 0, failures = 0; pages < most_pages;) {
    try {
      std::string body;
      const auto on_body = [&](const HttpResponse&, std::string_view piece) {
        if (body.append(piece).size() > largest_page)
          throw NetworkError("a page of its listing is over the limit of 64 MiB", /*worth_retrying=*/false);
      };
      const HttpResponse response =
          send({.url = url, .longest_silence = settings_.download_timeout, .on_body = on_body});
      check_status(response, "the listing");
      on_page(body);
      const std::string query = next_page_query(response);
      if (query.empty()) return;
      url = url.substr(0, url.find('?')).append(query);
      ++pages;
      failures = 0;
      if (request_.on_waiting) request_.on_waiting();
    } catch (const NetworkError& error) {
      pause_or_give_up(error, ++failures, attempts);
    }
  }
  throw NetworkError(fmt::format("its listing has more than the limit of {} pages", most_pages),
                     /*worth_retrying=*/false);
}

void RemoteModel::store(const RemoteFile& file, const ModelCache& cache) {
  bool has_warned = false;
  const ModelCache::Lock lock = cache.lock(file.etag, [&] {
    if (!std::exchange(has_warned, true) && request_.on_warning)
      request_.on_warning(
          fmt::format("waiting for another process to download {} of {}", file.name, request_.name_or_path));
    if (request_.on_waiting) request_.on_waiting();
  });
  const fs::path blob = cache.blob(file.etag);
  if (!fs::exists(blob) || fs::file_size(blob) != static_cast<uintmax_t>(file.size)) download(file, blob);
  cache.link(file.commit, file.name, file.etag);
}

void RemoteModel::download(const RemoteFile& file, const fs::path& blob) {
  fs::create_directories(blob.parent_path());
  const File partial(blob.string() + ".incomplete", File::Mode::update);
  if (partial.size() > file.size) fs::resize_file(partial.path(), 0);
  const auto free_bytes = static_cast<int64_t>(fs::space(blob.parent_path()).available);
  // Some network file systems always report no space.
  if (free_bytes > 0 && free_bytes < file.size - partial.size()) {
    throw RunError("{} takes {} bytes, and {} are free", file.name, file.size, free_bytes);
  }

  int64_t furthest = partial.size();
  for (int failures = 0;;) {
    try {
      if (partial.size() < file.size) append_rest(file, partial);
      if (!is_hexadecimal(file.etag, 64) || sha256_of(partial) == file.etag) break;
      fs::resize_file(partial.path(), 0);
      throw NetworkError(file.name + " arrived with the wrong SHA-256");
    } catch (const NetworkError& error) {
      // A link that keeps dropping is given up only once it brings nothing new.
      failures = partial.size() > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, partial.size());
      pause_or_give_up(error, failures, usual_attempts);
    }
  }
  partial.sync();
  fs::rename(partial.path(), blob);
  if (request_.on_progress) request_.on_progress(file.name, file.size, file.size);
}

std::string RemoteModel::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository(), escape_for_url(revision),
                     escape_for_url(file, "/"));
}

// Follows redirects itself, so that the token is dropped for good at the first that leaves the hub.
HttpResponse RemoteModel::send(HttpRequest request) {
  std::string origin = settings_.origin;
  std::map<std::string, std::string> earlier;
  request.bearer_token = settings_.token;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    if (origin != settings_.origin) request.bearer_token.reset();
    HttpResponse response = client_.send(request);
    // The hub's word on a file outranks that of the storage it points to.
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (const auto value = response.header(name)) earlier.emplace(name, *value);
    }
    if (response.redirect.empty() || (!request.on_body && describes_file(response))) {
      for (const auto& [name, value] : earlier) response.headers[name] = value;
      return response;
    }
    const std::optional<std::string> next = origin_of(response.redirect);
    if (!next || (origin.starts_with("https:") && !next->starts_with("https:"))) {
      throw NetworkError("a redirect leads to an insecure or unknown protocol", /*worth_retrying=*/false);
    }
    origin = *next;
    request.url = response.redirect;
  }
  throw NetworkError(fmt::format("there were more than {} redirects", most_redirects),
                     /*worth_retrying=*/false);
}

void RemoteModel::check_status(const HttpResponse& response, const std::string& file) const {
  if (response.succeeded() || !response.redirect.empty()) return;
  const std::string& model = request_.name_or_path;
  const std::string code = response.header("x-error-code").value_or("");
  const std::string_view about_token =
      settings_.token ? "check that the token in HF_TOKEN or the token file is valid and may read it"
                      : "set HF_TOKEN to an access token that may read it";
  if (response.status == 429) {
    throw NetworkError(fmt::format("the hub limits how often it may be asked (HTTP 429){}",
                                   settings_.token ? "" : ", and a token in HF_TOKEN raises that limit"),
                       true, wait_asked_in(response));
  }
  // A storage host's refusal is of a signed link that has expired, and the hub gives a new one each time.
  if (response.origin != settings_.origin && code.empty())
    throw NetworkError(fmt::format("the storage host {} answered HTTP {}", response.origin, response.status));
  if (response.status == 408 || response.status >= 500)
    throw NetworkError(fmt::format("the answer was HTTP {}", response.status), true, wait_asked_in(response));
  if (code == "RevisionNotFound") {
    throw InputError("{} has no revision '{}'; name one of its branches, tags or commits", model,
                     request_.revision);
  }
  if (code == "GatedRepo" || response.status == 403) {
    throw AccessRefused(
        "access to {0} is refused (HTTP {1}); if it is gated, accept its terms at {2}/{4}, and {3}", model,
        response.status, settings_.endpoint, about_token, repository());
  }
  // To a stranger the hub gives a private model and a missing one the same answer.
  if (code == "RepoNotFound" || response.status == 401) {
    throw AccessRefused(
        "{0} is neither {1} nor a {2} that {3} shows you (HTTP {4}); check the spelling, and if the "
        "{2} is private, {5}",
        model, request_.is_dataset ? "a file or folder" : "a folder",
        request_.is_dataset ? "dataset" : "model", settings_.endpoint, response.status, about_token);
  }
  throw InputError("{} answered HTTP {} for {} of {}; check HF_ENDPOINT, or try again later",
                   settings_.endpoint, response.status, file, model);
}

RemoteFile RemoteModel::describe(const HttpResponse& response, const std::string& revision,
                                 const std::string& file) const {
  const auto either = [&](const char* linked, const char* own) {
    return response.header(linked).value_or(response.header(own).value_or(""));
  };
  const std::string commit = is_commit(revision) ? revision : response.header("x-repo-commit").value_or("");
  const std::string etag = plain_etag(either("x-linked-etag", "etag"));
  const std::optional<int64_t> size = plain_size(either("x-linked-size", "content-length"));
  if (!is_commit(commit) || etag.empty() || !size) {
    // A captive portal answers like this, so the cache may stand in.
    throw NetworkError(
        fmt::format("the answer for {} lacks a valid commit, ETag or size, so it is not a hub's", file),
        /*worth_retrying=*/false);
  }
  return {file, commit, etag, *size};
}

void RemoteModel::append_rest(const RemoteFile& file, const File& partial) {
  int64_t done = partial.size();
  bool started = false;
  const auto on_body = [&](const HttpResponse& response, std::string_view piece) {
    const bool resumes = response.status == 206;
    if (!std::exchange(started, true)) {
      if (resumes &&
          !response.header("content-range").value_or("").starts_with(fmt::format("bytes {}-", done))) {
        fs::resize_file(partial.path(), 0);
        throw NetworkError(fmt::format("{} did not resume at byte {}", file.name, done));
      }
      // A server that knows no ranges starts over.
      if (!resumes) fs::resize_file(partial.path(), done = 0);
    }
    if (std::ssize(piece) > file.size - done) {
      fs::resize_file(partial.path(), 0);
      throw NetworkError(fmt::format("{} ran past its {} bytes", file.name, file.size));
    }
    partial.write(done, piece.data(), std::ssize(piece));
    done += std::ssize(piece);
    if (request_.on_progress && done < file.size) request_.on_progress(file.name, done, file.size);
  };
  check_status(send({.url = url_of(file.commit, file.name),
                     .first_byte = done,
                     .longest_silence = settings_.download_timeout,
                     .on_body = on_body}),
               file.name);
  if (done < file.size)
    throw NetworkError(fmt::format("{} ended at byte {} of {}", file.name, done, file.size));
}

void RemoteModel::pause_or_give_up(const NetworkError& error, int failures, int attempts) const {
  constexpr std::chrono::minutes longest_wait{10};
  if (!error.worth_retrying() || failures >= attempts || error.wait() > longest_wait) throw error;
  if (error.wait().count() > 0 && request_.on_warning)
    request_.on_warning(fmt::format("{}; waiting {} s, as it asks", error.what(), error.wait().count()));
  const auto end =
      std::chrono::steady_clock::now() + error.wait() + request_.retry_pause * (1 << (failures - 1));
  for (auto now = std::chrono::steady_clock::now(); now < end; now = std::chrono::steady_clock::now()) {
    if (request_.on_waiting) request_.on_waiting();
    std::this_thread::sleep_until(std::min(end, now + std::chrono::milliseconds(100)));
  }
}

bool download_or_fall_back(const HubRequest& request, const HubSettings& settings, bool has_copy,
                           const std::function<void(int first_attempts)>& download) {
  const std::string& name = request.name_or_path;
  const auto fall_back = [&](const std::string& failure, std::string_view way_out) {
    if (!has_copy) throw InputError("{}. {}", failure, way_out);
    if (request.on_warning) request.on_warning(failure + ". Using the cached copy, which may be out of date");
    return false;
  };
  const auto fall_back_unwritten = [&](const std::string& reason) {
    return fall_back(fmt::format("cannot keep {} in {}: {}", name, settings.cache.string(), reason),
                     "Free some space, or set HF_HUB_CACHE to a folder that you can write");
  };
  try {
    // With a copy at hand, a hub that does not answer is not worth waiting for.
    download(has_copy ? 1 : RemoteModel::usual_attempts);
    return true;
  } catch (const AccessRefused& error) {
    // What is gated is often fetched once, on a machine that has the token.
    if (!has_copy) throw;
    return fall_back(error.what(), "");
  } catch (const NetworkError& error) {
    return fall_back(fmt::format("cannot download {} from {}: {}", name, settings.endpoint, error.what()),
                     error.wait().count() > 0
                         ? "Run again later, or name a folder"
                         : "Check the network and run again, which resumes the download, or name a folder");
  } catch (const fs::filesystem_error& error) {
    return fall_back_unwritten(error.code().message());
  } catch (const RunError& error) {
    return fall_back_unwritten(error.what());
  }
}

}  // namespace troupe
