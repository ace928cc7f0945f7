// A service's claim on its state_dir, which only its own user can enter.
#pragma once

#include "core/file.hpp"

namespace troupe::service {

class StateFolder {
 public:
  // Makes the folder if need be. Throws InputError, also if another service has it.
  explicit StateFolder(const std::filesystem::path& path);

  std::filesystem::path database() const { return path_ / "jobs.db"; }
  std::filesystem::path client_places() const { return path_ / "client_places.json"; }
  std::filesystem::path steps() const { return path_ / "steps"; }

  // Ranks outlive a killed service by a moment. They keep this file open, and so keep it locked.
  int ranks_descriptor() const { return ranks_lock_.descriptor(); }

  // False while a rank of an earlier service lives.
  bool lock_ranks();

 private:
  const std::filesystem::path path_;
  const File service_lock_;
  const File ranks_lock_;
  bool has_ranks_lock_ = false;
};

}  // namespace troupe::service
