#include "actors/service/sharing/confinement.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/steps/step_service.hpp"
#include "core/error.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/hub/sha256.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> real_folders(std::string_view flag, const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  for (const std::string& name : names) {
    if (std::error_code absent; !fs::is_directory(name, absent))
      throw InputError("{} {} is not a folder; make it first", flag, name);
    folders.push_back(resolved(name));
  }
  return folders;
}

std::vector<fs::path> shared_folders(const SharingOptions& options) {
  std::vector<fs::path> folders = real_folders("allow_dir", options.allow_dir);
  for (fs::path& folder : real_folders("allow_read_dir", options.allow_read_dir))
    folders.push_back(std::move(folder));
  return folders;
}

bool is_under_any(const fs::path& real, const std::vector<fs::path>& folders) {
  return std::ranges::any_of(folders, [&](const fs::path& folder) { return is_under(real, folder); });
}

// A link could make two clients' folders one.
void make_client_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::is_symlink(folder, error))
    throw InputError("{} is a link; a client's folder must be a folder, or a mount point", folder.string());
  if (fs::create_directory(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error)
    throw InputError("cannot make the folder {}: {}; the first --allow_dir must be writable", folder.string(),
                     error.message());
}

}  // namespace

fs::path SharingOptions::clients_folder() const {
  return allow_dir.empty() ? fs::path() : resolved(fs::path(allow_dir.front()) / "troupe-clients");
}

void SharingOptions::check() const {
  std::vector<fs::path> folders = shared_folders(*this);
  if (!allow_dir.empty()) folders.push_back(clients_folder());
  for (const std::string& secret : secrets) {
    if (is_under_any(resolved(secret), folders))
      throw InputError("{} is in a folder that TCP clients' jobs may use; move it, or allow other folders",
                       secret);
  }
}

// Capitals get the digest, since a file system may take them for small letters.
std::string folder_name_for(const std::string& key_name) {
  constexpr size_t most_plain_bytes = 64;
  std::string name = key_name.substr(0, most_plain_bytes);
  for (char& letter : name) {
    const bool is_inside = &letter != &name.front() && &letter != &name.back();
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9');
    const bool joins = is_inside && (letter == '-' || letter == '.' || letter == '@');
    if (!is_plain && !joins) letter = '_';
  }
  if (name == key_name && !name.empty()) return name;
  const std::array<uint8_t, 32> digest = sha256_digest(key_name);
  return fmt::format("{}+{:02x}", name, fmt::join(digest.begin(), digest.begin() + 8, ""));
}

Confinement::Confinement(const SharingOptions& options, const PlaceRecord& record,
                         const Environment& environment, std::optional<int64_t> disk_quota, fs::path steps)
    : common_{.shared = shared_folders(options)},
      clients_folder_(options.clients_folder()),
      consents_(options.consents),
      disk_quota_(disk_quota),
      steps_(std::move(steps)) {
  if (clients_folder_.empty()) return;
  std::vector<fs::path> clients_folders = record.clients_folders;
  clients_folders.push_back(clients_folder_);
  for (const fs::path& folder : common_.shared) {
    if (is_under_any(folder, clients_folders))
      throw InputError(
          "{} is among the clients' own folders, so it cannot be shared; copy its files elsewhere",
          folder.string());
    common_.rules[folder] = Access::read;
  }
  for (const fs::path& folder : clients_folders) {
    common_.rules[folder] = Access::none;
    if (folder != clients_folder_ && is_under_any(folder, real_folders("allow_dir", options.allow_dir)))
      earlier_clients_folders_.push_back(folder);
  }
  for (const std::string& secret : options.secrets) common_.rules[resolved(secret)] = Access::none;
  hide_hub_files(environment);
  grant_earlier_outputs(options, record);
  if (consents_.hub && common_.access_to(fs::current_path()) == Access::none) {
    throw InputError(
        "allow_hub cannot work from the folder {}: a job tries a name on the hub as a path there first, and "
        "it is "
        "closed to TCP clients; start the service in another, such as /",
        fs::current_path().string());
  }
  make_client_folder(clients_folder_);
  for (const std::string& client : options.clients)
    make_client_folder(clients_folder_ / folder_name_for(client));
}

// The operator shares the cache only by naming it, or HF_HOME.
void Confinement::hide_hub_files(const Environment& environment) {
  for (const fs::path& file : hub_token_files(environment)) common_.rules[resolved(file)] = Access::none;
  const std::optional<fs::path> home = hugging_face_home(environment);
  const std::optional<fs::path> cache = hub_cache_folder(environment);
  if (cache && !consents_.hub_token && !(home && common_.rules.contains(resolved(*home))))
    common_.rules.emplace(resolved(*cache), Access::none);
}

void Confinement::grant_earlier_outputs(const SharingOptions& options, const PlaceRecord& record) {
  const std::vector<fs::path> writable = real_folders("allow_dir", options.allow_dir);
  const ClientPlaces before = common_;
  const auto grant = [&](const fs::path& place, const std::set<std::string>& owners) {
    if (before.access_to(place) != Access::read || before.rules.contains(place)) return;
    common_.rules[place] = Access::none;
    for (const std::string& owner : owners)
      grants_.emplace(owner, Grant{place, is_under_any(place, writable) ? Access::write : Access::read});
  };
  for (const auto& [place, owners] : record.earlier_outputs) {
    grant(place, owners);
    if (std::ranges::count(writable, place) == 0) continue;
    // The job wrote into the shared folder itself, which stays shared.
    for (const fs::directory_entry& entry : fs::directory_iterator(place)) {
      const std::string name = entry.path().filename();
      if (is_model_file(name) || name == "trainer_state.json" || name == ".cache" ||
          name.starts_with("checkpoint-"))
        grant(entry.path(), owners);
    }
  }
}

ClientAccess Confinement::access_of(const std::string& key_name) const {
  ClientPlaces places = common_;
  if (clients_folder_.empty()) return {places, consents_, disk_quota_, {}};
  const std::string name = folder_name_for(key_name);
  places.home = clients_folder_ / name;
  places.rules[places.home] = Access::write;
  for (const char* folder : {ClientAccess::hub_folder, ClientAccess::uploads_folder})
    places.rules[places.home / folder] = Access::read;
  for (const fs::path& folder : earlier_clients_folders_) places.rules[folder / name] = Access::write;
  for (auto [grant, end] = grants_.equal_range(key_name); grant != end; ++grant)
    places.rules[grant->second.place] = grant->second.access;
  return {std::move(places), consents_, disk_quota_,
          steps_.empty() ? fs::path() : steps::saves_of(steps_, steps::curve_owner_prefix + key_name)};
}

}  // namespace troupe::service
