// What one TCP client's jobs may use: files, the hub, Python and disk. It is a plain value, so that a job can
// take it to another host.
#pragma once

#include <chrono>

#include "actors/service/sharing/client_places.hpp"
#include "config/settings.hpp"
#include "core/environment.hpp"

namespace troupe::service {

// Each is the flag of its name, with allow_ in front.
struct Consents {
  bool hub = false;
  bool hub_token = false;
  bool python = false;
};

class ClientAccess {
 public:
  // Folders of the service's own within the client's.
  static constexpr const char* hub_folder = ".hub";
  static constexpr const char* uploads_folder = ".uploads";

  // Python looks for modules in reward_funcs_dir first, even for a built-in function. Unless clients may run
  // code, that is therefore a folder in which they have nothing.
  static constexpr const char* neutral_folder = "/";

  // `saves` is the client's folder in the step service, which counts towards its quota.
  ClientAccess(ClientPlaces places, Consents consents, std::optional<int64_t> disk_quota,
               std::filesystem::path saves);

  std::string stored() const;
  static ClientAccess from(const std::string& stored);

  const ClientPlaces& places() const { return places_; }
  const Consents& consents() const { return consents_; }
  const std::optional<int64_t>& disk_quota() const { return disk_quota_; }

  // Each throws a `forbidden` Refusal. The settings' paths must be absolute, except names on the hub. Each
  // start of a job checks again, since links and flags may have changed.
  void check(const Settings& settings) const;
  void check_reached(const std::filesystem::path& model) const;

  // Without the service's credentials, and with a cache of the client's own.
  Environment environment_for(const Environment& service) const;

  // It looks at every file.
  int64_t disk_used() const;

  // Throws an `over_quota` Refusal unless so many more bytes fit.
  void check_room(int64_t bytes) const;

  // For a running job: why it must stop, once the client is over its quota. Between two looks at the disk
  // it gives nothing, so it may be asked at every step.
  std::optional<std::string> disk_excess();

 private:
  void check_hub_name(std::string_view setting, const std::string& name, std::string_view otherwise) const;
  void check_dataset(std::string_view setting, const std::string& name) const;
  void check_reward_functions(const Settings& settings) const;

  ClientPlaces places_;
  Consents consents_;
  std::optional<int64_t> disk_quota_;
  std::filesystem::path saves_;
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace troupe::service
