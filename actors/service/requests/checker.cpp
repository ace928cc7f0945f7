#include "actors/service/requests/checker.hpp"

#include "actors/service/requests/sweep.hpp"
#include "actors/service/sharing/setting_uses.hpp"
#include "config/compat/mixture.hpp"
#include "config/mesh.hpp"
#include "config/rate_schedule.hpp"
#include "config/resolution.hpp"
#include "core/text_encoding.hpp"
#include "io/data/files/file_listing.hpp"
#include "io/input_file.hpp"
#include "job/rewards/job_rewards.hpp"
#include "job/setup/job_data.hpp"
#include "model/families/families.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_name_bytes = 256;

bool is_there(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

// Opening a pipe could take for ever.
void check_is_plain(std::string_view what, const fs::path& path) {
  if (std::error_code absent; fs::is_other(fs::status(path, absent)))
    throw InputError("{} {} is a device, a pipe or a socket; the service reads only files", what,
                     path.string());
}

std::optional<ClientAccess> client_of(const message::Submit& submit, const JobHost& host) {
  const std::optional<std::string>& key = submit.asker.caller.key_name;
  return key ? std::optional(host.confinement.access_of(*key)) : std::nullopt;
}

class JobCheck {
 public:
  JobCheck(const message::Submit& submit, const JobHost& host)
      : submit_(submit),
        host_(host),
        client_(client_of(submit, host)),
        directory_(!submit.directory.empty() ? fs::path(submit.directory)
                   : client_                 ? client_->places().home
                                             : host.working_folder) {}

  CheckedJob run() {
    read_config_files();
    // A cache of the client's own could link to any file.
    if (client_ && given_.erase("cache_dir") > 0)
      given_[note_name(NoteKind::remark, "cache_dir")] = {"cache_dir has no effect over TCP", service_origin};
    settle_devices(parse_settings(given_));
    anchor_paths(parse_settings(given_));
    anchor_reward_functions(parse_settings(given_));
    const GivenSettings resolved_settings =
        resolve_settings(given_, 1, submit_.default_ranks.value_or(host_.slots.default_ranks()));
    given_.insert(*resolved_settings.find("num_processes"));
    const Settings settings = parse_settings(resolved_settings);
    if (client_) client_->check(settings);
    check_threads(settings);
    check_inputs(settings);
    if (settings.goal() == Goal::grpo) check_rewards(settings);
    make_rate_schedule(settings, 0, 1);
    check_model(settings);
    const std::string name =
        settings.run_name.empty() ? fs::path(settings.output_dir).filename().string() : settings.run_name;
    return {{.owner = submit_.asker.caller.key_name,
             .request_id = submit_.request_id,
             .name = name.substr(0, start_of_character(name, most_name_bytes)),
             .priority = submit_.priority,
             .slots = settings.num_processes,
             .min_slots = settings.is_elastic() ? std::optional(settings.fewest_ranks()) : std::nullopt,
             .on_gpus = settings.use_cpu == false,
             .output_dir = settings.output_dir},
            given_};
  }

 private:
  void read_config_files() {
    given_ = expand_settings(submit_.settings, [&](const std::string& name) {
      const fs::path path = input_path(name);
      if (client_) client_->places().inspect("a config file", path, Access::read);
      check_is_plain("the config file", path);
      return path.string();
    });
    // A file that is still named would be opened later, unchecked.
    for (const auto& [name, value] : without_notes(given_)) {
      if (find_declaration(name) == nullptr)
        throw InputError("{} (from {}) cannot be given there; put it in the request", name, value.origin);
    }
  }

  // A job keeps its kind of device, even if the service comes back with another.
  void settle_devices(const Settings& settings) {
    if (settings.num_machines != 1 || settings.machine_rank.value_or(0) != 0) {
      throw Refusal(client_ ? "forbidden" : "invalid_job",
                    "the service chooses a job's machines, so num_machines must be 1 and machine_rank 0");
    }
    if (const auto ids = given_.find(note_name(NoteKind::pending, "gpu_ids")); ids != given_.end()) {
      if (ids->second.text != "all")
        throw InputError(
            "gpu_ids is {} (from {}), but the service chooses a job's GPUs; give num_processes instead",
            ids->second.text, ids->second.origin);
    }
    if (settings.use_cpu == false && !host_.slots.has_gpus())
      throw InputError("use_cpu is false, but this service has no GPUs");
    given_.emplace("use_cpu", GivenValue{host_.slots.has_gpus() ? "false" : "true", service_origin});
    if (settings.use_cpu == true && !given_.contains(note_name(NoteKind::pending, "nproc_per_node")))
      given_.emplace("num_processes", GivenValue{"1", "the number of devices"});
  }

  bool may(const fs::path& path, Access access) const {
    return !client_ || client_->places().allows(path, access);
  }

  // Looks only where the client may read. A glob that enters folders counts by the folder that it names.
  bool finds(const fs::path& folder, const std::string& text) const {
    const fs::path path = folder / text;
    if (!may(path, Access::read)) return false;
    const fs::path base = glob_base(path);
    if (base == path) return is_there(path);
    if (base != path.parent_path() || path.filename() == "**")
      return base / "" != folder / "" && is_there(base);
    return std::ranges::any_of(expand_glob(path),
                               [&](const fs::path& file) { return may(file, Access::read); });
  }

  // Where an input is read. What a TCP client's folder lacks may be in the first shared one.
  fs::path input_path(const std::string& text) const {
    const bool is_shared = client_ && submit_.directory.empty() && !client_->places().shared.empty() &&
                           !finds(directory_, text) && finds(client_->places().shared.front(), text);
    return (is_shared ? client_->places().shared.front() : directory_) / text;
  }

  // A `directory` that is read-only leaves the outputs to the client's folder.
  fs::path output_path(const std::string& text) const {
    const bool is_shared = may(directory_, Access::read) && !may(directory_, Access::write);
    return (is_shared && !may(directory_ / text, Access::write) ? client_->places().home : directory_) / text;
  }

  bool names_the_hub(const std::string& text) const {
    if (text.empty() || text.starts_with('/') || text.starts_with('.') || std::ranges::count(text, '/') > 1)
      return false;
    if (const fs::path path = input_path(text); may(path, Access::read) && is_there(path)) return false;
    // A link that leads outside is to be refused, and not looked for on the hub.
    if (std::error_code absent; may(directory_, Access::read) &&
                                fs::is_symlink(directory_ / *fs::path(text).begin(), absent) &&
                                !may(directory_ / text, Access::read))
      return false;
    // A job would take a folder of that name in the service's working folder for the model.
    const fs::path nearby = host_.working_folder / text;
    return (!client_ || client_->places().reach(nearby)) && !is_there(nearby);
  }

  fs::path anchored(std::string_view setting, const std::string& text, Use use) {
    const fs::path path = use == Use::writes ? output_path(text) : input_path(text);
    // The refusal must not tell where a link outside leads.
    if (client_)
      client_->places().check_path(setting, path, use == Use::writes ? Access::write : Access::read);
    if (path != directory_ / text) {
      given_[note_name(NoteKind::remark, fmt::format("{} {}", setting, text))] = {
          fmt::format("{} {} is taken as {}", setting, text, path.string()), service_origin};
    }
    fs::path fixed = use == Use::writes ? resolved(path) : path;
    if (as_utf8(fixed.string()) != fixed.string())
      throw InputError("{} {} is not UTF-8; rename it", setting, fixed.string());
    return fixed;
  }

  std::string anchored_datasets(std::string_view setting, const std::string& text) {
    const auto anchor = [&](std::vector<std::string> names) {
      for (std::string& name : names) {
        if (!could_be_on_hub(name) || !names_the_hub(name)) name = anchored(setting, name, Use::data);
      }
      return names;
    };
    if (setting != "dataset_mixture") return data_names_text(anchor(data_names_in(text)));
    Mixture mixture = read_mixture("dataset_mixture", {text, "the job"}, as_named);
    for (DataSet& set : mixture.sets) set.names = anchor(set.names);
    return mixture.text();
  }

  // What a job writes to is fixed now, so that two names of one folder are seen to clash.
  void anchor_paths(const Settings& settings) {
    for (const Declaration& setting : declarations()) {
      const Use use = use_of(setting).value_or(Use::nothing);
      const std::string text = setting.text_in(settings);
      if (use == Use::nothing || text.empty() || (use == Use::reads_or_hub && names_the_hub(text))) continue;
      if (setting.name == "resume_from_checkpoint" && text == "latest") continue;
      GivenValue& value =
          given_.try_emplace(std::string(setting.name), GivenValue{"", service_origin}).first->second;
      value.text = use == Use::data ? anchored_datasets(setting.name, text)
                                    : anchored(setting.name, text, use).string();
    }
  }

  void anchor_reward_functions(const Settings& settings) {
    if (settings.reward_funcs.empty()) return;
    const fs::path folder =
        settings.reward_funcs_dir.empty() ? directory_ : input_path(settings.reward_funcs_dir);
    const bool runs_code = !client_ || client_->consents().python;
    given_["reward_funcs_dir"] = {runs_code ? folder.string() : ClientAccess::neutral_folder, service_origin};
  }

  static void check_rewards(const Settings& settings) {
    count_rewards(settings);
    if (std::error_code absent;
        !settings.reward_funcs.empty() && !fs::is_directory(settings.reward_funcs_dir, absent))
      throw InputError("reward_funcs_dir {} is not a folder on the service's host",
                       settings.reward_funcs_dir);
  }

  void check_threads(const Settings& settings) const {
    if (client_ && settings.cpu_threads > host_.slots.threads_each())
      throw Refusal("forbidden", "cpu_threads is {}, and a slot has {}; leave it out", *settings.cpu_threads,
                    host_.slots.threads_each());
  }

  void check_inputs(const Settings& settings) const {
    if (!settings.has_training_data())
      throw InputError("dataset_name is missing; give data files, a folder or a dataset on the hub");
    for (const Declaration& setting : declarations()) {
      const std::optional<Use> use = use_of(setting);
      if (use != Use::reads && use != Use::reads_or_hub && use != Use::data) continue;
      for (const std::string& name :
           use == Use::data ? datasets_in(setting, settings) : std::vector{setting.text_in(settings)}) {
        if (!name.starts_with('/')) continue;
        if (use == Use::data && is_glob(name) ? expand_glob(name).empty() : !is_present(name))
          throw InputError("{} {} is neither a file nor a folder on the service's host{}", setting.name, name,
                           client_ ? "; `troupe upload` puts files there" : "");
        check_is_plain(setting.name, name);
      }
    }
  }

  // A model on the hub is fetched only when its job starts.
  static void check_model(const Settings& settings) {
    if (!settings.trains_adapter()) check_full_training(settings);
    if (!settings.model_name_or_path.starts_with('/')) return;
    const fs::path config = fs::path(settings.model_name_or_path) / "config.json";
    check_is_plain("the model's config", config);
    parameters_of(make_model(ModelConfig::read(config)), Mesh(settings));
  }

  const message::Submit& submit_;
  const JobHost& host_;
  const std::optional<ClientAccess> client_;  // None for the local socket.
  const fs::path directory_;
  GivenSettings given_;
};

}  // namespace

CheckedJob check_job(const message::Submit& submit, const JobHost& host) {
  return JobCheck(submit, host).run();
}

void Checker::on(message::Check check) const {
  std::optional<CheckedSubmission> checked;
  responder_.attempt(
      check.submit.asker,
      [&] {
        if (const std::optional<ClientAccess> client = client_of(check.submit, host_)) client->check_room(0);
        checked = check_submission(check.submit, host_);
      },
      "invalid_job");
  scheduler_.send(message::Checked{check.checker, std::move(check.submit), std::move(checked)});
}

}  // namespace troupe::service
