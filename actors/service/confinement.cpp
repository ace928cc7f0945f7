#include "actors/service/confinement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "actors/service/responder.hpp"
#include "actors/service/setting_uses.hpp"
#include "config/objectives.hpp"
#include "io/data/files/file_listing.hpp"
#include "io/input_file.hpp"
#include "job/setup/job_data.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;  // As in Linux.
constexpr int64_t most_entries = 100'000;

bool is_under(const fs::path& real, const std::vector<fs::path>& roots) {
  return std::ranges::any_of(roots, [&](const fs::path& root) {
    return std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end();
  });
}

// Checks a path, and everything that a job could reach through it.
class Inspection {
 public:
  Inspection(std::string_view what, const std::vector<fs::path>& roots, std::string_view verb)
      : what_(what), roots_(roots), verb_(verb) {}

  void run(const fs::path& path) {
    // The system would end the path there.
    if (path.native().find('\0') != std::string::npos) refuse("", "has a zero byte");
    follow(path);
    while (!folders_.empty()) {
      const fs::path folder = std::move(folders_.back());
      folders_.pop_back();
      list(folder);
    }
  }

 private:
  [[noreturn]] void refuse(const fs::path& path, std::string_view why) const {
    throw Refusal("forbidden", "{}: {} {}", what_, path.string(), why);
  }

  // It does not say where a link leads.
  void follow(const fs::path& path) {
    const fs::path real = resolved(path);
    if (!is_under(real, roots_)) {
      std::vector<std::string> names(roots_.begin(), roots_.end());
      refuse(path, fmt::format("is, or leads, outside the folders that your jobs may {}: {}", verb_,
                               names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "))));
    }
    std::error_code absent;
    const fs::file_status status = fs::status(real, absent);
    if (fs::is_other(status))
      refuse(path, "is a device, a pipe or a socket; jobs may use only files and folders");
    if (fs::is_directory(status) && seen_.insert(real).second) folders_.push_back(real);
  }

  void list(const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      if (++entries_ > most_entries)
        refuse(folder,
               fmt::format("is among more than {} files to check; name a smaller folder", most_entries));
      std::error_code gone;
      if (entry->is_symlink(gone) || !entry->is_regular_file(gone)) follow(entry->path());
    }
    // A running job removes its older checkpoints.
    if (error && error != std::errc::no_such_file_or_directory)
      refuse(folder, fmt::format("cannot be checked for links: {}", error.message()));
  }

  const std::string_view what_;
  const std::vector<fs::path>& roots_;
  const std::string_view verb_;
  std::vector<fs::path> folders_;
  std::set<fs::path> seen_;
  int64_t entries_ = 0;
};

std::vector<fs::path> real_folders(std::string_view flag, const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  for (const std::string& name : names) {
    if (std::error_code absent; !fs::is_directory(name, absent))
      throw InputError("{} {} is not a folder; make it first", flag, name);
    folders.push_back(resolved(name));
  }
  return folders;
}

}  // namespace

fs::path resolved(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  std::deque<fs::path> parts(whole.begin(), whole.end());
  fs::path real;
  for (int links = 0; !parts.empty();) {
    const fs::path part = std::move(parts.front());
    parts.pop_front();
    if (part.empty() || part == ".") continue;
    // Appending the root starts afresh.
    real = part == ".." ? real.parent_path() : real / part;
    std::error_code no_link;
    const fs::path target = fs::read_symlink(real, no_link);
    if (no_link == std::errc::filename_too_long)
      throw InputError("the path {:.200} is too long", path.string());
    if (no_link) continue;
    if (++links > most_links)
      throw InputError("{} leads through more than {} links", path.string(), most_links);
    real = real.parent_path();
    parts.insert(parts.begin(), target.begin(), target.end());
  }
  return real;
}

Confinement::Confinement(const std::vector<std::string>& writable,
                         const std::vector<std::string>& only_readable, bool allows_hub, bool allows_python)
    : writable_(real_folders("allow_dir", writable)),
      readable_(real_folders("allow_read_dir", only_readable)),
      allows_hub_(allows_hub),
      allows_python_(allows_python) {
  readable_.insert(readable_.begin(), writable_.begin(), writable_.end());
}

bool Confinement::can_read(const fs::path& path) const { return is_under(resolved(path), readable_); }

void Confinement::check_readable(std::string_view what, const fs::path& path) const {
  Inspection(what, readable_, "read").run(path);
}

// A glob, a card and save_to_disk's files can only choose among what lies under the folder that is checked.
void Confinement::check_dataset(std::string_view setting, const std::string& name) const {
  if (is_present(name) || !could_be_on_hub(name)) return check_readable(setting, glob_base(name));
  if (allows_hub_) return;
  throw Refusal(
      "forbidden",
      "{} {} is not a file or a folder, and this service fetches no datasets from the hub for TCP clients",
      setting, name);
}

// What a function's folder links to is not checked, since the function can read any file anyway.
void Confinement::check_reward_functions(const Settings& settings) const {
  for (const std::string& name : settings.reward_funcs) {
    if (allows_python_ || is_built_in_reward(name)) continue;
    throw Refusal("forbidden",
                  "reward_funcs {:.100} would run with the service's own rights; use a built-in function or "
                  "reward_model_name_or_path, or ask the operator to serve with --allow_python",
                  name);
  }
  const std::string& folder = settings.reward_funcs_dir;
  if (settings.reward_funcs.empty() || folder == neutral_folder || (allows_python_ && can_read(folder)))
    return;
  throw Refusal("forbidden", "reward_funcs_dir {} is not a folder that your jobs may import from; {}", folder,
                allows_python_ ? "name one that they may read" : "submit the job again");
}

void Confinement::check(const Settings& settings) const {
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
    } else if (use == Use::writes) {
      Inspection(setting.name, writable_, "write").run(text);
    } else if (use == Use::reads || text.starts_with('/') || is_present(text)) {
      check_readable(setting.name, text);
    } else if (!allows_hub_) {
      throw Refusal("forbidden",
                    "{} {} is not a folder, and this service fetches no models from the hub for TCP clients",
                    setting.name, text);
    }
  }
}

}  // namespace troupe::service
