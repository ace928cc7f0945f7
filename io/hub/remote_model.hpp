// One model or dataset on the hub: what its files are, and their bytes. Owns redirects, retries and the hub's
// refusals.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/hub/http_client.hpp"
#include "io/hub/hub.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/hub/model_cache.hpp"

namespace troupe {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;  // Safe as a file name. A large file's is the SHA-256 of its contents.
  int64_t size = 0;
};

struct Lookup {
  std::optional<RemoteFile> file;
  bool surely_absent = false;  // The hub itself said so, and not a mirror that may merely lack the file.
};

// The hub does not let this user see the model.
class AccessRefused : public InputError {
 public:
  using InputError::InputError;
};

// Its members throw InputError if the hub refuses, and NetworkError once attempts run out.
class RemoteModel {
 public:
  static constexpr int usual_attempts = 5;

  // The request and the settings must outlive this.
  RemoteModel(const HubRequest& request, const HubSettings& settings, const Environment& environment);

  Lookup look_up(const std::string& revision, const std::string& file, int attempts = usual_attempts);

  // Puts the file into its commit's snapshot. Throws RunError if the disk is too full.
  void store(const RemoteFile& file, const ModelCache& cache);

  // Reads `route` under the dataset's part of the hub's API, and its further pages.
  void read_pages(const std::string& route, int attempts,
                  const std::function<void(const std::string&)>& on_page);

 private:
  // Carries on from the bytes in `blob`.incomplete, and renames that to `blob` once it is verified. The
  // caller holds the blob's lock.
  void download(const RemoteFile& file, const std::filesystem::path& blob);

  std::string repository() const { return (request_.is_dataset ? "datasets/" : "") + request_.name_or_path; }
  std::string url_of(const std::string& revision, const std::string& file) const;
  HttpResponse send(HttpRequest request);
  void check_status(const HttpResponse& response, const std::string& file) const;
  RemoteFile describe(const HttpResponse& response, const std::string& revision,
                      const std::string& file) const;
  void append_rest(const RemoteFile& file, const File& partial);
  void pause_or_give_up(const NetworkError& error, int failures, int attempts) const;

  const HubRequest& request_;
  const HubSettings& settings_;
  HttpClient client_;
};

// Calls `download` with the attempts for its first request, and returns true. If the hub or the cache fails
// it, this warns and returns false where the cache `has_copy`, and otherwise throws InputError.
bool download_or_fall_back(const HubRequest& request, const HubSettings& settings, bool has_copy,
                           const std::function<void(int first_attempts)>& download);

}  // namespace troupe
