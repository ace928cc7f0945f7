#include "tests/io/hub/mock_hub.hpp"

#include <httplib.h>

#include <mutex>
#include <thread>

#include "core/error.hpp"
#include "io/hub/sha256.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

std::string loopback_url(int port) { return fmt::format("http://127.0.0.1:{}", port); }

std::string digest_of(const std::string& contents) {
  const File file = File::unnamed(std::filesystem::temp_directory_path());
  file.write(0, contents.data(), std::ssize(contents));
  return sha256_of(file);
}

// Serves on a port of its own for as long as it lives.
class Listener {
 public:
  explicit Listener(const httplib::Server::Handler& handler) {
    // The default options would let another test's server share the port.
    server_.set_socket_options([](socket_t) {}).set_tcp_nodelay(true).Get(".*", handler);
    url_ = loopback_url(server_.bind_to_any_port("127.0.0.1"));
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    // stop() does nothing until then.
    while (!server_.is_running()) std::this_thread::sleep_for(1ms);
  }
  ~Listener() { server_.stop(); }

  const std::string& url() const { return url_; }

 private:
  httplib::Server server_;
  std::string url_;
  std::jthread thread_;
};

void send_with_fault(std::string contents, MockHub::Fault fault, httplib::Response& response) {
  using Fault = MockHub::Fault;
  if (fault == Fault::corrupt) contents.back() ^= 1;
  if (fault == Fault::overlong) contents += "more";
  const bool cut = fault == Fault::drop_halfway || fault == Fault::stall_halfway;
  response.set_content_provider(
      contents.size(), "application/octet-stream",
      [=](size_t offset, size_t length, httplib::DataSink& sink) {
        sink.write(contents.data() + offset, cut ? length / 2 : length);
        // Silent until the client hangs up.
        for (int turn = 0; fault == Fault::stall_halfway && turn < 3000 && sink.is_writable(); ++turn) {
          std::this_thread::sleep_for(10ms);
        }
        return !cut;
      });
}

}  // namespace

struct MockHub::Servers {
  std::mutex mutex;
  State state;
  Listener storage{[this](const auto& request, auto& response) { serve_storage(request, response); }};
  Listener hub{[this](const auto& request, auto& response) { serve_hub(request, response); }};

  void record(const httplib::Request& request, const std::string& file, bool to_storage) {
    state.requests.push_back({request.method, file, to_storage, request.get_header_value("Authorization"),
                              request.get_header_value("Range")});
  }

  void serve_hub(const httplib::Request& request, httplib::Response& response) {
    const std::lock_guard lock(mutex);
    answer(request, response);
    for (const auto& [name, value] : state.headers) {
      response.headers.erase(name);
      response.set_header(name, value);
    }
    // The library would apply the range to a redirect's or a refusal's empty body.
    if (response.status != -1) const_cast<httplib::Request&>(request).ranges.clear();
  }

  // Lists two files on a page. The link to the next leads to another host, as a mirror's may.
  void answer_api(const httplib::Request& request, httplib::Response& response) {
    record(request, "", false);
    const std::string root = fmt::format("/api/datasets/{}/", model);
    if (request.path == root + "revision/" + state.revision)
      return response.set_content(fmt::format(R"({{"sha": "{}"}})", state.commit), "application/json");
    if (request.path != root + "tree/" + state.commit || request.get_param_value("recursive") != "true") {
      response.status = request.path.starts_with(root) ? 404 : 401;
      return response.set_header("X-Error-Code",
                                 response.status == 404 ? "RevisionNotFound" : "RepoNotFound");
    }
    std::string page = R"([{"type": "directory", "path": "data"})";
    int index = request.has_param("cursor") ? std::stoi(request.get_param_value("cursor")) : 0;
    for (const int end = std::min<int>(index + 2, std::ssize(state.files)); index < end; ++index)
      page +=
          fmt::format(R"(, {{"type": "file", "path": "{}"}})", std::next(state.files.begin(), index)->first);
    if (index < std::ssize(state.files)) {
      response.set_header("Link", fmt::format(R"(<{}{}?recursive=true&cursor={}>; rel="next")", storage.url(),
                                              request.path, index));
    }
    response.set_content(page + "]", "application/json");
  }

  // Small files take one more, relative, redirect to /cached.
  void answer(const httplib::Request& request, httplib::Response& response) {
    const bool cached = request.path.starts_with("/cached/");
    if (request.path.starts_with("/api/") && state.status == 0) return answer_api(request, response);
    const std::string path = request.path.substr(cached ? 7 : 0);
    const std::string root = fmt::format("{}/{}/", state.is_dataset ? "/datasets" : "", model);
    std::string file;
    for (const std::string& revision : {state.revision, state.commit}) {
      const std::string prefix = fmt::format("{}resolve/{}/", root, revision);
      if (path.starts_with(prefix)) file = path.substr(prefix.size());
    }
    if (!cached) record(request, file, false);

    const auto refuse = [&](int status, const char* code) {
      response.status = status;
      response.set_header("X-Error-Code", code);
    };
    if (state.rate_limited > 0) {
      --state.rate_limited;
      return refuse(429, "TooManyRequests");
    }
    if (state.status != 0) return refuse(state.status, "Unknown");
    if (!path.starts_with(root)) return refuse(401, "RepoNotFound");
    if (file.empty()) return refuse(404, "RevisionNotFound");
    if (!cached) response.set_header("X-Repo-Commit", state.commit);
    if (!state.files.contains(file)) return refuse(404, "EntryNotFound");

    const std::string& contents = state.files[file];
    if (file.ends_with(".safetensors") || file.ends_with(".parquet")) {
      response.set_header("X-Linked-ETag", '"' + digest_of(contents) + '"');
      response.set_header("X-Linked-Size", std::to_string(contents.size()));
      response.set_redirect(storage.url() + "/" + file);
    } else if (cached) {
      response.set_header("ETag", "W/\"" + digest_of(contents).substr(0, 40) + '"');
      response.set_content(contents, "application/octet-stream");
    } else {
      response.set_redirect("/cached" + request.target, 307);
    }
  }

  void serve_storage(const httplib::Request& request, httplib::Response& response) {
    const std::lock_guard lock(mutex);
    const std::string file = request.path.substr(1);
    record(request, file, true);
    Fault fault = Fault::none;
    if (!state.faults.empty()) {
      fault = state.faults.front();
      state.faults.erase(state.faults.begin());
    }
    if (fault == Fault::ignore_range || fault >= Fault::unavailable) {
      const_cast<httplib::Request&>(request).ranges.clear();
    }
    if (fault >= Fault::unavailable) {
      response.status = fault == Fault::forbidden ? 403 : 503;
      response.set_content("try later", "text/plain");
    } else {
      send_with_fault(state.files.at(file), fault, response);
    }
  }
};

MockHub::MockHub() : servers_(std::make_unique<Servers>()) {}
MockHub::~MockHub() = default;

std::string MockHub::endpoint() const { return servers_->hub.url(); }

MockHub::State& MockHub::state() {
  const std::lock_guard lock(servers_->mutex);
  return servers_->state;
}

std::vector<std::string> MockHub::downloads() const {
  const std::lock_guard lock(servers_->mutex);
  std::vector<std::string> files;
  for (const Request& request : servers_->state.requests) {
    if (request.method == "GET" && !request.to_storage) files.push_back(request.file);
  }
  return files;
}

ClosedPort::ClosedPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const bool bound = ::bind(socket_, generic, size) == 0 && ::getsockname(socket_, generic, &size) == 0;
  TROUPE_ASSERT(bound);
  endpoint_ = loopback_url(ntohs(address.sin_port));
}

ClosedPort::~ClosedPort() { ::close(socket_); }

}  // namespace troupe::test
