#include "actors/supervisor/machines/rendezvous_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/hub/sha256.hpp"
#include "io/json_file.hpp"
#include "job/job_request.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* file_name = ".rendezvous";
constexpr const char* token_variable = "TROUPE_TOKEN";

std::string hex(const std::array<uint8_t, 32>& bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

ChannelKeys::Secret derive(std::string_view purpose, const std::string& nonce, const std::string& token) {
  return sha256_digest(fmt::format("troupe {} {} {}", purpose, nonce, token));
}

ChannelKeys keys_from(const std::string& nonce, const std::string& token) {
  return {derive("listener", nonce, token), derive("peer", nonce, token)};
}

// A reader never sees half of it. Returns whether it was written.
bool replace_privately(const fs::path& path, const std::string& text) {
  std::string name = path.string() + "-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool whole = ::write(descriptor, text.data(), text.size()) == std::ssize(text);
  if (::close(descriptor) == 0 && whole && ::rename(name.c_str(), path.c_str()) == 0) return true;
  ::unlink(name.c_str());
  return false;
}

RendezvousInfo accept(const Json& file, const Environment& environment) {
  const std::string nonce = file.at("nonce");
  const std::string token = environment.get(token_variable).value_or(file.value("token", ""));
  if (hex(derive("proof", nonce, token)) != file.at("proof").get<std::string>())
    throw InputError("this machine lacks the job's token; give {} the same value on all machines, or on none",
                     token_variable);
  return {file.at("host"), file.at("port"), keys_from(nonce, token)};
}

}  // namespace

RendezvousFile::RendezvousFile(const fs::path& output_dir, const Environment& environment)
    : path_(output_dir / file_name),
      nonce_(random_token(32)),
      token_(environment.get(token_variable).value_or(random_token(32))),
      token_is_given_(environment.get(token_variable).has_value()) {}

RendezvousFile::~RendezvousFile() {
  rewriter_.reset();
  ::unlink(path_.c_str());
}

ChannelKeys RendezvousFile::keys() const { return keys_from(nonce_, token_); }

void RendezvousFile::post(const std::string& host, int64_t port) {
  Json file = {{"host", host},
               {"port", port},
               {"nonce", nonce_},
               {"proof", hex(derive("proof", nonce_, token_))},
               {"beat", 0}};
  if (!token_is_given_) file["token"] = token_;
  if (!replace_privately(path_, file.dump()))
    throw InputError("cannot write {}: {}", path_.string(), system_reason());
  rewriter_.emplace([this, file]() mutable {
    file["beat"] = file["beat"].get<int64_t>() + 1;
    replace_privately(path_, file.dump());
  });
}

RendezvousInfo await_rendezvous_file(const fs::path& output_dir, const Environment& environment,
                                     std::chrono::seconds limit, const std::stop_token& stop) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (Json earlier; std::chrono::steady_clock::now() < deadline;
       std::this_thread::sleep_for(Metronome::interval / 5)) {
    if (stop.stop_requested()) throw JobStopped();
    const Json file = Json::parse(std::ifstream(output_dir / file_name), nullptr, false);
    if (!file.is_object()) continue;
    if (!earlier.is_null() && file != earlier) return accept(file, environment);
    earlier = file;
  }
  throw InputError(
      "machine 0 did not show up in output_dir {} within ddp_timeout, {} s; check that it runs, as the same "
      "user, and that all machines share the folder",
      output_dir.string(), limit.count());
}

}  // namespace troupe
