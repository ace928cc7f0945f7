// One model's or dataset's part of the Hugging Face cache, laid out as huggingface_hub lays it out:
//   blobs/ETAG               a file's contents, under this name only when whole
//   snapshots/COMMIT/FILE    a link to a blob
//   refs/REVISION            the commit that a branch or a tag last named
//   .no_exist/COMMIT/FILE    records that the commit has no such file
//   .listings/COMMIT         troupe's own: the names of a dataset's files, each followed by a zero byte
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/claim_file.hpp"
#include "core/file.hpp"

namespace troupe {

bool is_hexadecimal(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hexadecimal(text, 40); }

// Every change appears at once, so any number of processes may share the cache. Names must already be known
// to stay inside their folders.
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& cache, const std::string& name, bool is_dataset = false);

  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& file) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

  bool known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  std::optional<std::vector<std::string>> listing(const std::string& commit) const;
  void set_listing(const std::string& commit, const std::vector<std::string>& files) const;

  // The sole right to write a blob. huggingface_hub takes the same flock, and the claim file covers file
  // systems where flock does not work.
  struct Lock {
    File locked;
    std::unique_ptr<ClaimFile> claim;
  };

  // Calls `on_wait` again and again while another process has it.
  Lock lock(const std::string& etag, const std::function<void()>& on_wait) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace troupe
