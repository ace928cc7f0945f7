// Divides the allowed folders among the TCP clients: each has a folder of its own, and the rest is read-only.
#pragma once

#include "actors/service/sharing/client_access.hpp"
#include "actors/service/sharing/place_record.hpp"

namespace troupe::service {

struct SharingOptions {
  std::vector<std::string> allow_dir;  // The first holds the clients' folders.
  std::vector<std::string> allow_read_dir;
  Consents consents;
  std::vector<std::string> clients;  // The names of the keys.
  std::vector<std::string> secrets;  // Files and folders of the service's own.

  // Throws InputError unless each allowed path is a folder, with no secret in it.
  void check() const;

  // Empty without TCP.
  std::filesystem::path clients_folder() const;
};

// A key's name if that is plain, and otherwise its plain letters with a digest.
std::string folder_name_for(const std::string& key_name);

class Confinement {
 public:
  // For a service without TCP: a job that a TCP client left behind may use nothing.
  Confinement() = default;

  // Makes the clients' folders. `steps` is the step service's folder. Throws InputError.
  Confinement(const SharingOptions& options, const PlaceRecord& record, const Environment& environment,
              std::optional<int64_t> disk_quota = {}, std::filesystem::path steps = {});

  ClientAccess access_of(const std::string& key_name) const;

 private:
  struct Grant {
    std::filesystem::path place;
    Access access = Access::none;
  };

  void hide_hub_files(const Environment& environment);
  void grant_earlier_outputs(const SharingOptions& options, const PlaceRecord& record);

  ClientPlaces common_;  // What holds for every client.
  std::multimap<std::string, Grant> grants_;
  std::filesystem::path clients_folder_;
  std::vector<std::filesystem::path> earlier_clients_folders_;  // Those still under an --allow_dir.
  Consents consents_;
  std::optional<int64_t> disk_quota_;
  std::filesystem::path steps_;
};

}  // namespace troupe::service
