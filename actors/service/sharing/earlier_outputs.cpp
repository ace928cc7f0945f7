#include "actors/service/sharing/earlier_outputs.hpp"

#include <algorithm>
#include <cmath>

#include "actors/service/store/job_store.hpp"
#include "io/input_file.hpp"
#include "job/output/output_folder.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

// Who has used one output_dir. The local socket is the empty name.
struct FolderUsers {
  void add(const JobRecord& job) {
    const std::string name = job.owner.value_or("");
    if (!is_final(job.state)) unfinished = name;
    if (!job.resume_state.fingerprint.empty()) publishers[job.resume_state.fingerprint] = name;
    const double until = job.finished_at.value_or(HUGE_VAL);
    if (!job.resume_state.claimed || until < last_until) return;
    last_writer = name;
    last_until = until;
  }

  // Nothing if the folder is no TCP client's.
  std::optional<std::set<std::string>> keepers_of(const fs::path& folder) const {
    const std::string mark = OutputFolder::mark_of_model(folder);
    bool has_results = !mark.empty();
    bool is_empty = true;
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      has_results = has_results || entry.path().filename().string().starts_with("checkpoint-");
      is_empty = false;
    }
    const std::optional<std::string> keeper =
        !is_empty && (last_writer || has_results) ? last_writer : unfinished;
    if (const auto publisher = publishers.find(mark);
        publisher != publishers.end() && publisher->second != keeper)
      return std::set<std::string>();
    if (keeper.value_or("").empty()) return std::nullopt;
    return std::set{*keeper};
  }

  std::optional<std::string> unfinished;
  std::map<std::string, std::string> publishers;  // By the mark of their model.
  std::optional<std::string> last_writer;
  double last_until = 0;
};

std::map<fs::path, std::set<std::string>> outputs_in(const fs::path& database_file) {
  Database database(database_file, Database::Mode::read);
  std::map<fs::path, FolderUsers> folders;
  std::map<fs::path, std::set<std::string>> logs;
  for (const Database::Row& row :
       database.run("SELECT id FROM jobs WHERE EXISTS (SELECT 1 FROM jobs WHERE owner != '') ORDER BY id")) {
    const JobRecord job = *JobStore::find_in(database, row.integer(0));
    folders[job.output_dir].add(job);
    if (!job.owner) continue;
    for (const auto& [name, value] : JobStore::settings_in(database, job.id)) {
      const bool is_log = (name == "logging_dir" || name == "trace") && !value.text.empty();
      if (is_log && (!is_final(job.state) || (job.resume_state.claimed && is_present(value.text))))
        logs[value.text].insert(*job.owner);
    }
  }
  std::map<fs::path, std::set<std::string>> outputs;
  for (const auto& [folder, users] : folders) {
    if (const auto keepers = users.keepers_of(folder)) outputs[folder] = *keepers;
  }
  std::erase_if(logs, [&](const auto& log) {
    for (fs::path place = log.first; place.has_relative_path(); place = place.parent_path()) {
      if (outputs.contains(place)) return true;
    }
    return false;
  });
  outputs.merge(logs);
  return outputs;
}

}  // namespace

PlaceRecord open_place_record(const fs::path& file, const fs::path& database,
                              const fs::path& clients_folder) {
  const bool is_new = !is_present(file);
  PlaceRecord record =
      is_new ? PlaceRecord{.earlier_outputs = outputs_in(database)} : PlaceRecord::read(file);
  const bool has_moved =
      !clients_folder.empty() && std::ranges::count(record.clients_folders, clients_folder) == 0;
  if (has_moved) record.clients_folders.push_back(clients_folder);
  // A service that has never had a TCP client needs no record.
  if (has_moved || (is_new && !record.earlier_outputs.empty())) record.write(file);
  return record;
}

}  // namespace troupe::service
