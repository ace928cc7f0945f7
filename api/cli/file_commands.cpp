#include "api/cli/file_commands.hpp"

#include <algorithm>

#include "actors/service/sharing/file_requests.hpp"
#include "api/cli/client_output.hpp"
#include "api/cli/job_display.hpp"
#include "api/cli/printable.hpp"
#include "config/byte_count.hpp"
#include "io/data/files/file_listing.hpp"
#include "io/hub/sha256.hpp"
#include "io/input_file.hpp"
#include "io/weights/shard_index.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A service that restarts begins an upload again.
constexpr int most_upload_setbacks = 8;

// Each local file, by its name in the service.
std::map<std::string, fs::path> files_to_upload(const UploadCommand& command) {
  std::map<std::string, fs::path> files;
  const auto add = [&](const fs::path& name, const fs::path& file) {
    if (!is_file(file)) throw InputError("{} is neither a file nor a folder", printable(file.string()));
    if (!files.emplace(wire_text("a file's name", command.to / name), file).second)
      throw InputError("two of the files would become {}; upload them with --to, one at a time",
                       printable((command.to / name).string()));
  };
  for (const std::string& given : command.files) {
    const fs::path whole = fs::absolute(given).lexically_normal();
    const fs::path name = (whole.has_filename() ? whole : whole.parent_path()).filename();
    if (std::error_code absent; !fs::is_directory(given, absent)) {
      add(name, given);
      continue;
    }
    for (const fs::path inner : list_files_under(given)) {
      if (!inner.filename().string().starts_with('.')) add(name / inner, given / inner);
    }
  }
  if (files.empty()) throw InputError("the folders have no files to upload, apart from hidden ones");
  return files;
}

// Returns its path on the service's host.
Json upload_file(ServiceCall& service, const File& file, const std::string& name, bool overwrite) {
  const int64_t size = file.size();
  Json request{{"op", "upload"},
               {"path", name},
               {"size", size},
               {"sha256", sha256_of(file)},
               {"overwrite", overwrite}};
  for (int64_t offset = 0, setbacks = 0; setbacks <= most_upload_setbacks;) {
    std::vector<uint8_t> data(std::min(size - offset, service::file_piece_bytes));
    file.read(offset, data.data(), std::ssize(data));
    request["offset"] = offset;
    request["data"] = Json::binary(std::move(data));
    const Json reply = service.ask(request);
    if (reply.at("done") == true) return reply.at("path");
    const int64_t next = std::clamp<int64_t>(reply.at("received"), 0, size);
    setbacks += next <= std::exchange(offset, next) ? 1 : 0;
  }
  throw RunError("the service lost the upload of {} {} times; see its log", printable(name),
                 most_upload_setbacks + 1);
}

// The first page's reply, with the files of all pages.
Json whole_listing(ServiceCall& service, Json request) {
  request["op"] = "files";
  Json listing = service.ask(request);
  for (request["after"] = listing.at("next"); !request["after"].is_null();) {
    Json page = service.ask(request);
    for (Json& file : page.at("files")) listing["files"].push_back(std::move(file));
    request["after"] = page.at("next");
  }
  listing.erase("ok");
  listing.erase("next");
  return listing;
}

// `folder` is new and gets no links, so a plain name cannot lead out of it.
void download_file(ServiceCall& service, Json request, const Json& listed, const fs::path& folder) {
  const std::string name = listed.at("name");
  if (!stays_inside_folder(name))
    throw RunError("the service names a file '{}', which is not inside the folder", printable(name));
  fs::create_directories((folder / name).parent_path());
  const File file(folder / name, File::Mode::replace);
  request.update({{"op", "download"}, {"name", name}, {"revision", listed.at("revision")}});
  for (int64_t offset = 0, size = listed.at("bytes"); offset < size || listed.at("kind") != "file";) {
    request["offset"] = offset;
    const Json reply = service.ask(request);
    const Json::binary_t& data = reply.at("data").get_binary();
    Sha256 hash;
    hash.add(data.data(), std::ssize(data));
    if (data.empty() || std::ssize(data) > size - offset || reply.at("sha256") != hash.finish())
      throw RunError("{} arrived damaged, at byte {}; download it again", printable(name), offset);
    file.write(offset, data.data(), std::ssize(data));
    offset += std::ssize(data);
  }
}

}  // namespace

void run_command(const UploadCommand& command, const Environment& environment) {
  const std::map<std::string, fs::path> files = files_to_upload(command);
  ServiceCall service(command.service, environment);
  Json paths = Json::array();
  for (const auto& [name, path] : files) {
    const File file(path, File::Mode::read);
    paths.push_back(upload_file(service, file, name, command.overwrite));
    tell(fmt::format("Uploaded {} ({}).\n", printable(name), bytes_text(file.size())));
  }
  if (command.json) print(json_line({{"paths", paths}}));
}

void run_command(const DownloadCommand& command, const Environment& environment) {
  if (command.model_of.empty() && command.path.empty())
    throw InputError("there is nothing to download; give a job's id or name, or --path");
  fs::path target = fs::weakly_canonical(fs::absolute(command.output_dir));
  if (!target.has_filename()) target = target.parent_path();
  if (is_present(target) &&
      (!fs::is_directory(target) || !fs::is_empty(target) || target == fs::current_path()))
    throw InputError("output_dir {} is in use; name a new folder", printable(command.output_dir));
  ServiceCall service(command.service, environment);
  const Json source = command.path.empty() ? Json{{"job_id", service.id_of(command.model_of)}}
                                           : Json{{"path", wire_text("--path", command.path)}};
  Json request = source;
  request["recursive"] = true;
  const Json files = whole_listing(service, request).at("files");
  fs::create_directories(target.parent_path());
  const TemporaryFolder staging(target.parent_path());
  const fs::path folder = staging.path() / "download";
  fs::create_directory(folder);
  int64_t bytes = 0;
  for (const Json& file : files) {
    download_file(service, source, file, folder);
    bytes += file.at("bytes").get<int64_t>();
  }
  sync_contents(folder);
  fs::rename(folder, target);
  tell(fmt::format("Downloaded {} file{} ({}) to {}.\n", files.size(), files.size() == 1 ? "" : "s",
                   bytes_text(bytes), printable(command.output_dir)));
  if (command.json)
    print(json_line({{"output_dir", as_utf8(target)}, {"files", files.size()}, {"bytes", bytes}}));
}

void run_command(const FilesCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json listing = whole_listing(
      service, {{"path", command.path.empty() ? Json() : Json(wire_text("the path", command.path))}});
  if (command.json) return print(json_line(listing));
  if (!listing.at("files").empty()) print(file_table(listing.at("files")));
  if (!listing.contains("bytes_used")) return;
  const Json& most = listing.at("max_bytes");
  tell(fmt::format("Your folder is {}. You use {}{}.\n", printable(listing.at("folder").get<std::string>()),
                   bytes_text(listing.at("bytes_used").get<int64_t>()),
                   most.is_null() ? "" : " of " + bytes_text(most.get<int64_t>())));
}

void run_command(const RemoveCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  for (const std::string& path : command.paths) {
    const Json removed = service.ask({{"op", "remove"}, {"path", wire_text("the path", path)}}).at("removed");
    tell(fmt::format("{} {}.\n", removed == true ? "Removed" : "There is no", printable(path)));
    if (command.json) print(json_line({{"path", path}, {"removed", removed}}));
  }
}

}  // namespace troupe
