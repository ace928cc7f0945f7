#include "actors/service/sharing/file_server.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/requests/step_gateway.hpp"
#include "actors/service/store/job_store.hpp"
#include "io/input_file.hpp"
#include "job/output/job_files.hpp"
#include "job/output/output_folder.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_listed_files = 100'000;
constexpr size_t files_per_page = 1000;
constexpr int64_t most_upload_levels = 32;
constexpr size_t most_marked_logs = 1000;

// Checkpoints and logs are not.
bool is_part_of_model(const fs::path& name) {
  const std::string first = *name.begin();
  return is_model_file(first) || first == "trainer_state.json" || first == "README.md" ||
         first == job_file_name;
}

std::string revision_of(const struct stat& status) {
  return fmt::format("{:x}-{:x}-{:x}.{:x}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

Json file_entry(const fs::path& path, const std::string& name, const struct stat& status) {
  int64_t bytes = 0;
  walk_tree(path, [&](const fs::path& /*inner*/, const struct stat& inner) {
    bytes += S_ISREG(inner.st_mode) ? inner.st_size : 0;
    return true;
  });
  const char* kind = S_ISREG(status.st_mode) ? "file" : S_ISDIR(status.st_mode) ? "folder" : "other";
  return {{"name", name},
          {"kind", kind},
          {"bytes", bytes},
          {"time", static_cast<double>(status.st_mtim.tv_sec)},
          {"revision", revision_of(status)}};
}

// A path that is a file lists as that file alone.
fs::path folder_listed_by(const fs::path& real) { return fs::is_directory(real) ? real : real.parent_path(); }

// A job trusts the hidden files in its output_dir, such as its tokens.
void check_upload_name(const fs::path& name, const std::string& given) {
  const auto is_bad = [](const fs::path& part) {
    return part.string().starts_with('.') || part.string().size() > NAME_MAX;
  };
  if (std::any_of(name.begin(), name.end(), is_bad) ||
      std::distance(name.begin(), name.end()) > most_upload_levels) {
    throw Refusal("forbidden",
                  "path {:.200} cannot take an upload; name a file in your folder, with at most {} parts of "
                  "{} bytes, of which none starts with a dot",
                  given, most_upload_levels, NAME_MAX);
  }
}

}  // namespace

void FileServer::admit(const Asker& asker, RequestFrame frame) {
  const std::lock_guard lock(waiting_mutex_);
  if (std::ssize(waiting_) >= most_waiting || waiting_.count(asker.caller.key_name) >= most_waiting_for_a_key)
    throw Refusal("busy", "{} requests about files may wait, and {} for a key; try again later", most_waiting,
                  most_waiting_for_a_key);
  waiting_.insert(asker.caller.key_name);
  self.send(message::FileFrame{asker, std::move(frame)});
}

void FileServer::on(message::FileFrame request) {
  Asker& asker = request.asker;
  {
    const std::lock_guard lock(waiting_mutex_);
    waiting_.erase(waiting_.find(asker.caller.key_name));
  }
  responder_.attempt(asker, [&] {
    const FileRequest operation = read_file_request(request.frame.bytes, asker);
    if (const int64_t unread = *asker.caller.unread_bytes; unread > StepGateway::most_unread_bytes)
      throw Refusal("busy", "this connection has {} bytes of replies to read; read them and ask again",
                    unread);
    if (asker.caller.key_name) uploads_.drop_idle(client_of(asker));
    responder_.accept(asker, std::visit([&](const auto& asked) { return answer(asker, asked); }, operation));
  });
}

const ClientAccess& FileServer::client_of(const Asker& asker) {
  const std::optional<std::string>& key = asker.caller.key_name;
  if (!key)
    throw InputError("only a TCP client has a folder in the service; on its host, use the files directly");
  const auto known = clients_.find(*key);
  return (known != clients_.end() ? known : clients_.emplace(*key, confinement_.access_of(*key)).first)
      ->second;
}

// Shared folders are for jobs to read, and not for clients to copy.
fs::path FileServer::own_path(const Asker& asker, const std::string& path) {
  const ClientPlaces& places = client_of(asker).places();
  const fs::path whole = places.home / path;
  const std::optional<fs::path> real = places.reach(whole);
  if (real && is_under(*real, places.home)) return *real;
  const fs::path earlier_output = places.check_path("path", whole, Access::write);
  places.check_is_whole("path", earlier_output, Access::write);
  return earlier_output;
}

// The mark shows that the model is this job's, whoever has the folder now. It is the checksum of the whole
// log, which is too slow to take for each piece of a download.
bool FileServer::holds_model_of(const JobRecord& job) {
  const fs::path folder = job.output_dir;
  if (resolved(folder) != folder) return false;
  struct stat status {};
  const bool has_log = ::stat((folder / "trainer_state.json").c_str(), &status) == 0;
  const auto known = marked_logs_.find(job.id);
  if (has_log && known != marked_logs_.end() && known->second == revision_of(status)) return true;
  if (OutputFolder::mark_of_model(folder) != job.resume_state.fingerprint) return false;
  if (marked_logs_.size() >= most_marked_logs) marked_logs_.clear();
  if (has_log) marked_logs_[job.id] = revision_of(status);
  return true;
}

fs::path FileServer::model_folder(const Asker& asker, int64_t job_id) {
  const std::optional<JobRecord> job = JobStore::find_in(database_, job_id);
  if (!job || !asker.may_see(job->owner)) throw Refusal::of_unknown_job(job_id);
  if (job->state != JobState::succeeded)
    throw Refusal("conflict", "job {} {} {}, so it has no model{}", job_id,
                  job->state == JobState::failed ? "has" : "is", name_of(job->state),
                  is_final(job->state) ? "" : " yet; wait for it, or stop it");
  if (!holds_model_of(*job))
    throw Refusal("gone", "the model of job {} is no longer in {}", job_id, job->output_dir);
  return job->output_dir;
}

// The operator may run a job in a client's folder. One whose output_dir lies above that writes nothing in it.
void FileServer::check_no_job_writes(const Asker& asker, const fs::path& real) {
  const ClientPlaces& places = client_of(asker).places();
  for (const Database::Row& job : database_.run("SELECT id, json_extract(record, '$.output_dir'), owner FROM "
                                                "jobs WHERE state IN ('queued', 'running', 'paused')")) {
    const fs::path output = job.text(1);
    if (!is_under(real, output) && !is_under(output, real)) continue;
    if (job.text(2) == asker.caller.key_name)
      throw Refusal("conflict", "{} is the output_dir of job {}; wait for its end, or cancel it", job.text(1),
                    job.integer(0));
    if (is_under(output, places.home) || places.access_to(output) == Access::write)
      throw Refusal("conflict",
                    "{} is the output_dir of another client's job; wait for its end, or ask the operator",
                    job.text(1));
  }
}

Json FileServer::answer(const Asker& asker, const UploadPiece& piece) {
  const ClientAccess& client = client_of(asker);
  const fs::path target = own_path(asker, piece.path);
  check_upload_name(target.lexically_relative(client.places().home), piece.path);
  const Uploads::Progress progress =
      uploads_.take(client, target, piece, [&] { check_no_job_writes(asker, target); });
  return {{"received", progress.received}, {"done", progress.done}, {"path", target.string()}};
}

Json FileServer::answer(const Asker& asker, const FileListRequest& request) {
  const std::optional<int64_t>& job_id = request.source.job_id;
  const fs::path root = job_id ? model_folder(asker, *job_id) : own_path(asker, request.source.path);
  if (!is_present(root)) throw Refusal("not_found", "{} is not in your folder", request.source.path);
  const fs::path folder = folder_listed_by(root);
  const bool recursive = request.recursive || job_id;
  std::map<std::string, struct stat> found;
  walk_tree(root, [&](const fs::path& path, const struct stat& status) {
    if (path == folder) return true;
    const fs::path name = path.lexically_relative(folder);
    if ((job_id && !is_part_of_model(name)) || (recursive && path.filename().string().starts_with('.')))
      return false;
    if ((!recursive || !S_ISDIR(status.st_mode)) && name.string() > request.after) found[name] = status;
    if (found.size() > most_listed_files)
      throw Refusal("too_large", "{} has more than {} files; name a folder within it", root.string(),
                    most_listed_files);
    return recursive;
  });
  Json files = Json::array();
  for (auto file = found.begin(); file != found.end() && files.size() < files_per_page; ++file)
    files.push_back(file_entry(folder / file->first, file->first, file->second));
  const Json next = files.size() < found.size() ? files.back().at("name") : Json();
  Json reply{{"folder", folder.string()}, {"files", std::move(files)}, {"next", next}};
  if (job_id || !request.source.path.empty() || !request.after.empty()) return reply;
  const ClientAccess& client = client_of(asker);
  reply["bytes_used"] = client.disk_used();
  reply["max_bytes"] = client.disk_quota() ? Json(*client.disk_quota()) : Json();
  return reply;
}

Json FileServer::answer(const Asker& asker, const DownloadPiece& piece) {
  const std::optional<int64_t>& job_id = piece.source.job_id;
  const fs::path root = job_id ? model_folder(asker, *job_id) : own_path(asker, piece.source.path);
  const fs::path path = folder_listed_by(root) / piece.name;
  const bool is_listed = job_id ? is_part_of_model(piece.name) : is_under(path, root);
  // It must not tell what lies behind a link, so those are looked for from the top.
  fs::path reached = folder_listed_by(root);
  for (const fs::path& part : fs::path(piece.name)) {
    reached /= part;
    if (std::error_code absent; !is_listed || fs::is_symlink(reached, absent))
      throw Refusal("forbidden", "{} is a link, or is not among the files that were named", piece.name);
  }
  if (!is_file(path)) throw Refusal("not_found", "there is no file {}; list the files again", piece.name);
  if (asker.caller.key_name) client_of(asker).places().check_hard_links("name", path);
  const File file(path, File::Mode::read);
  std::vector<uint8_t> data(std::clamp<int64_t>(file.size() - piece.offset, 0, file_piece_bytes));
  file.read(piece.offset, data.data(), std::ssize(data));
  if (struct stat status{}; ::fstat(file.descriptor(), &status) != 0 || revision_of(status) != piece.revision)
    throw Refusal("conflict", "{} has changed since it was listed; start the download again", piece.name);
  Sha256 hash;
  hash.add(data.data(), std::ssize(data));
  return {{"data", Json::binary(std::move(data))}, {"sha256", hash.finish()}};
}

// A link goes, and not what it leads to.
Json FileServer::answer(const Asker& asker, const FileRemoval& removal) {
  const ClientPlaces& places = client_of(asker).places();
  fs::path whole = places.home / removal.path;
  while (!whole.has_filename() && whole.has_relative_path()) whole = whole.parent_path();
  const std::optional<fs::path> parent = places.reach(whole.parent_path());
  std::error_code absent;
  const bool is_link = parent && places.access_to(*parent) == Access::write &&
                       fs::is_symlink(whole, absent) && !places.rules.contains(*parent / whole.filename());
  const fs::path real = is_link ? *parent / whole.filename() : own_path(asker, whole);
  if (real == places.home || is_under(real, places.home / ClientAccess::uploads_folder))
    throw Refusal("forbidden", "path {} is the service's to remove; name what is in your folder",
                  removal.path);
  check_no_job_writes(asker, real);
  uploads_.drop_under(real);
  return {{"removed", fs::remove_all(real) > 0}};
}

}  // namespace troupe::service
