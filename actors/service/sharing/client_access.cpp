#include "actors/service/sharing/client_access.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "actors/service/requests/responder.hpp"
#include "actors/service/sharing/setting_uses.hpp"
#include "actors/service/store/job_record.hpp"
#include "config/byte_count.hpp"
#include "config/objectives.hpp"
#include "io/hub/hub.hpp"
#include "io/input_file.hpp"
#include "job/setup/job_data.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

// An empty file takes room too.
constexpr int64_t least_file_bytes = 4096;

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

ClientAccess::ClientAccess(ClientPlaces places, Consents consents, std::optional<int64_t> disk_quota,
                           fs::path saves)
    : places_(std::move(places)), consents_(consents), disk_quota_(disk_quota), saves_(std::move(saves)) {}

std::string ClientAccess::stored() const {
  Json rules = Json::array();
  for (const auto& [place, access] : places_.rules)
    rules.push_back(Json::array({place.string(), static_cast<int>(access)}));
  return json_text({{"home", places_.home.string()},
                    {"shared", std::vector<std::string>(places_.shared.begin(), places_.shared.end())},
                    {"rules", std::move(rules)},
                    {"hub", consents_.hub},
                    {"hub_token", consents_.hub_token},
                    {"python", consents_.python},
                    {"disk_quota", disk_quota_ ? Json(*disk_quota_) : Json()},
                    {"saves", saves_.string()}});
}

ClientAccess ClientAccess::from(const std::string& stored) {
  const Json json = Json::parse(stored);
  ClientPlaces places{json.at("home").get<std::string>()};
  for (const Json& folder : json.at("shared")) places.shared.emplace_back(folder.get<std::string>());
  for (const Json& rule : json.at("rules"))
    places.rules[rule.at(0).get<std::string>()] = static_cast<Access>(rule.at(1).get<int>());
  const Json& quota = json.at("disk_quota");
  return {std::move(places),
          {json.at("hub"), json.at("hub_token"), json.at("python")},
          quota.is_null() ? std::nullopt : std::optional(quota.get<int64_t>()),
          json.at("saves").get<std::string>()};
}

Environment ClientAccess::environment_for(const Environment& service) const {
  Environment environment;
  for (const std::string& entry : service.entries()) {
    const std::string name = entry.substr(0, entry.find('='));
    const bool is_of_hub = starts_with_any(name, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_DATASETS_CACHE",
                                                  "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"});
    if (!starts_with_any(name, {"WANDB_", "MLFLOW_"}) && (consents_.hub_token || !is_of_hub))
      environment.set(name, entry.substr(name.size() + 1));
  }
  if (consents_.hub_token) return environment;
  // The service's cache answers without asking the hub who may read a model.
  environment.set("HF_HOME", places_.home / hub_folder);
  environment.set("HF_HUB_CACHE", places_.home / hub_folder);
  environment.set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  return environment;
}

// A job takes a name for a path if there is one in the service's working folder.
void ClientAccess::check_hub_name(std::string_view setting, const std::string& name,
                                  std::string_view otherwise) const {
  if (!places_.reach(name) || is_present(name)) return places_.inspect(setting, name, Access::read);
  if (consents_.hub) return;
  throw Refusal("forbidden",
                "{} {} is not {}, and this service fetches nothing from the hub for TCP clients; upload it, "
                "or ask the operator to serve with --allow_hub",
                setting, name, otherwise);
}

// A card and save_to_disk's files can only choose among what lies under the folder that is checked.
void ClientAccess::check_dataset(std::string_view setting, const std::string& name) const {
  if (could_be_on_hub(name)) return check_hub_name(setting, name, "a file or a folder");
  places_.inspect_glob(setting, name);
}

void ClientAccess::check_reached(const fs::path& model) const {
  constexpr std::string_view what = "a model that the job needs";
  if (is_hub_name(model)) return check_hub_name(what, model, "a folder");
  places_.inspect(what, model, Access::read);
}

// What a function's folder links to is not checked, since the function can read any file anyway.
void ClientAccess::check_reward_functions(const Settings& settings) const {
  for (const std::string& name : settings.reward_funcs) {
    if (consents_.python || is_built_in_reward(name)) continue;
    throw Refusal("forbidden",
                  "reward_funcs {:.100} would run with the service's own rights; use a built-in function or "
                  "reward_model_name_or_path, or ask the operator to serve with --allow_python",
                  name);
  }
  const std::string& folder = settings.reward_funcs_dir;
  if (settings.reward_funcs.empty() || folder == neutral_folder ||
      (consents_.python && places_.allows(folder, Access::read)))
    return;
  throw Refusal("forbidden", "reward_funcs_dir {} is not a folder that your jobs may import from; {}", folder,
                consents_.python ? "name one that they may read" : "submit the job again");
}

void ClientAccess::check(const Settings& settings) const {
  check_reward_functions(settings);
  if (settings.push_to_hub)
    throw Refusal("forbidden",
                  "push_to_hub would upload with the service's own token; pass --push_to_hub false");
  for (const std::string& target : settings.report_to) {
    if (target != "mlflow" && target != "wandb") continue;
    throw Refusal("forbidden",
                  "report_to {} would log with the service's own credentials; use tensorboard or none",
                  target);
  }
  for (const Declaration& setting : declarations()) {
    const std::optional<Use> use = use_of(setting);
    const std::string text = setting.text_in(settings);
    if (!use && text != setting.default_text())
      throw Refusal("forbidden", "{} cannot be set over TCP; leave it out", setting.name);
    if (!use || use == Use::nothing || text.empty()) continue;
    if (setting.name == "resume_from_checkpoint" && text == "latest") continue;
    if (use == Use::data) {
      for (const std::string& name : datasets_in(setting, settings)) check_dataset(setting.name, name);
    } else if (use == Use::reads_or_hub && !text.starts_with('/')) {
      check_hub_name(setting.name, text, "a folder");
    } else {
      places_.inspect(setting.name, text, use == Use::writes ? Access::write : Access::read);
    }
  }
}

int64_t ClientAccess::disk_used() const {
  int64_t bytes = 0;
  std::set<std::pair<dev_t, ino_t>> linked;
  const auto add = [&](const fs::path& root) {
    walk_tree(root, [&](const fs::path& path, const struct stat& status) {
      if (path == root && S_ISDIR(status.st_mode)) return true;
      // Such a place is another client's, or has a walk of its own.
      if (const auto rule = places_.rules.find(path); path != root && rule != places_.rules.end())
        return rule->second == Access::read && path.parent_path() == places_.home;
      if (S_ISDIR(status.st_mode) || status.st_nlink < 2 ||
          linked.emplace(status.st_dev, status.st_ino).second)
        bytes += std::max<int64_t>(status.st_size, least_file_bytes);
      return true;
    });
  };
  for (const auto& [place, access] : places_.rules) {
    if (access == Access::write) add(place);
  }
  add(saves_);
  return bytes;
}

void ClientAccess::check_room(int64_t bytes) const {
  if (!disk_quota_) return;
  const int64_t used = disk_used();
  if (used + bytes <= *disk_quota_) return;
  throw Refusal("over_quota",
                "your files and saves take {}{}, and this service's max_disk_per_key is {}; make room with "
                "`troupe files` and `troupe remove`, or delete saves",
                bytes_text(used), bytes > 0 ? fmt::format(", this needs {} more", bytes_text(bytes)) : "",
                bytes_text(*disk_quota_));
}

std::optional<std::string> ClientAccess::disk_excess() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  if (!disk_quota_ || start < next_look_) return std::nullopt;
  std::optional<std::string> excess;
  try {
    check_room(0);
  } catch (const Refusal& refusal) {
    excess = refusal.what();
  }
  // Looking takes at most a hundredth of the job's time.
  next_look_ = start + std::max<Clock::duration>(std::chrono::seconds(1), 100 * (Clock::now() - start));
  return excess;
}

}  // namespace troupe::service
