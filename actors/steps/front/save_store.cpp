#include "actors/steps/front/save_store.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "actors/steps/front/save_record.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/hub/sha256.hpp"
#include "model/weights/peft.hpp"

namespace troupe::steps::front {
namespace {

namespace fs = std::filesystem;

constexpr const char* tensors_name = "adapter_model.safetensors";

class NoSuchSave : public InputError {
 public:
  using InputError::InputError;
};

void sync_path(const fs::path& path) { File(path, File::Mode::read).sync(); }

// With its missing parents, each private and on the disk.
void make_private_folder(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  make_private_folder(folder.parent_path());
  if (::mkdir(folder.c_str(), 0700) != 0)
    throw RunError("cannot make the folder {}: {}", folder.string(), system_reason());
  sync_path(folder.parent_path());
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_hard_link(from, to, error);
  if (error) fs::copy_file(from, to);
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::vector<fs::path> folders_in(const fs::path& parent) {
  std::vector<fs::path> folders;
  if (!fs::is_directory(parent)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  return folders;
}

// Where a save waits while it is overwritten. Not every file system can exchange two folders in one step.
fs::path aside_of(const fs::path& save) { return save.parent_path() / ("." + save.filename().string()); }

// Leaves the new save if it has arrived, and otherwise the old one.
void settle_overwrite(const fs::path& save) {
  const fs::path aside = aside_of(save);
  if (!fs::exists(aside)) return;
  if (fs::exists(save)) {
    fs::remove_all(aside);
  } else {
    fs::rename(aside, save);
  }
  sync_path(save.parent_path());
}

// The action's result, or the refusal that its error amounts to.
template <class Result, class Action>
Result or_refusal(const Action& action) {
  try {
    return action();
  } catch (const NoSuchSave& error) {
    return reply::Refusal{Cause::not_found, error.what()};
  } catch (const InputError& error) {
    return reply::Refusal{Cause::bad_request, error.what()};
  } catch (const std::exception& error) {
    return reply::Refusal{Cause::failure, error.what()};
  }
}

}  // namespace

SaveStore::SaveStore(Context& context, fs::path folder, decltype(FrontOptions::check_room) check_room)
    : context_(context),
      folder_(fs::absolute(folder /= "").parent_path()),
      check_room_(std::move(check_room)) {
  make_private_folder(folder_);
  constexpr int depth_of_saves = 3;
  std::vector<fs::path> overwritten;
  for (fs::recursive_directory_iterator entry(folder_), end; entry != end; ++entry) {
    if (entry.depth() < depth_of_saves) continue;
    entry.disable_recursion_pending();
    const std::string name = entry->path().filename();
    if (name.starts_with('.') && entry->is_directory())
      overwritten.push_back(entry->path().parent_path() / name.substr(1));
  }
  for (const fs::path& save : overwritten) settle_overwrite(save);
}

std::string SaveStore::folder_name_of(const std::string& owner) {
  const std::array<uint8_t, 32> digest = sha256_digest(owner);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + 16, ""));
}

fs::path SaveStore::folder_of(const std::string& owner) const { return folder_ / folder_name_of(owner); }

fs::path SaveStore::folder_of(const std::string& owner, const SavePath& path) const {
  return folder_of(owner) / path.model / name_of(path.kind) / path.name;
}

fs::path SaveStore::existing(const std::string& owner, const SavePath& path) const {
  fs::path save = folder_of(owner, path);
  if (!fs::is_directory(save))
    throw NoSuchSave("this key has no save {}; list its saves to see their paths", path.text());
  return save;
}

void SaveStore::on(const message::Commit& commit) {
  commit.done(or_refusal<reply::Result>([&] {
    if (!commit.overwrites && fs::exists(folder_of(commit.owner, commit.path)))
      throw InputError("the save {} exists; give another name, or set overwrite", commit.path.text());
    if (check_room_) check_room_(commit.owner, static_cast<int64_t>(fs::file_size(*commit.weights.file)));
    try {
      write(commit);
    } catch (const std::exception& error) {
      throw RunError(
          "cannot save {}: {}. The model can go on; free some space or repair the disk, and save again",
          commit.path.text(), error.what());
    }
    return reply::Saved{commit.path.text()};
  }));
}

void SaveStore::write(const message::Commit& commit) {
  const TemporaryFolder staging(context_.scratch);
  const fs::path fresh = staging.path() / "save";
  make_private_folder(fresh);
  link_or_copy(*commit.weights.file, fresh / tensors_name);
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  write_file(fresh / adapter_config_name, commit.adapter_config);
  const std::string checksum = checksum_text(checksum_of(File(fresh / tensors_name, File::Mode::read)));
  const SaveRecord record{commit.weights.shape,
                          commit.weights.updates,
                          context_.base.description.name,
                          context_.base.fingerprint,
                          checksum,
                          time.count()};
  write_file(fresh / SaveRecord::file_name, record.text());
  sync_contents(fresh);

  const fs::path save = folder_of(commit.owner, commit.path);
  make_private_folder(save.parent_path());
  settle_overwrite(save);
  if (fs::exists(save)) fs::rename(save, aside_of(save));
  std::error_code error;
  fs::rename(fresh, save, error);
  if (!error) sync_path(save.parent_path());
  settle_overwrite(save);
  if (error) throw RunError("{}", error.message());
}

void SaveStore::discard(const fs::path& save) {
  settle_overwrite(save);
  // Unlike a new folder, a new name needs no room on a full disk.
  const fs::path away = context_.new_scratch_name();
  fs::rename(save, away);
  sync_path(save.parent_path());
  remove_quietly(away);
}

void SaveStore::on(const message::Fetch& fetch) {
  fetch.done({or_refusal<decltype(message::Loaded::outcome)>([&] { return read(fetch); })});
}

Weights SaveStore::read(const message::Fetch& fetch) {
  const SavePath path = SavePath::parse(fetch.path, context_.limits);
  const fs::path save = existing(fetch.owner, path);
  if (fetch.needs_moments && path.kind != SaveKind::weights) {
    throw InputError("the save {} has no optimizer state; load it without, or load a saved state",
                     path.text());
  }
  const SaveRecord record = SaveRecord::read(save, path);
  const BaseFacts& base = context_.base;
  if (record.base_fingerprint != base.fingerprint) {
    throw InputError(
        "the save {} was trained on other weights ({}, fingerprint {}) than this service holds ({}, "
        "fingerprint {}); serve that base model to load it",
        path.text(), record.base_model, record.base_fingerprint, base.description.name, base.fingerprint);
  }
  if (record.shape.rank > base.description.max_rank) {
    throw InputError("the save {} has rank {}, above the service's max_lora_rank of {}; start it with {}",
                     path.text(), record.shape.rank, base.description.max_rank, record.shape.rank);
  }
  if (record.shape.rank < 1 || record.updates < 0)
    refuse_damaged(path, "save.json has a number out of range");
  if (!fs::is_regular_file(save / tensors_name)) refuse_damaged(path, "its weights are missing");
  if (checksum_text(checksum_of(File(save / tensors_name, File::Mode::read))) != record.checksum)
    refuse_damaged(path, "its weights do not have their checksum");
  // The link outlasts an overwrite or a deletion.
  Weights weights{record.shape, record.updates, context_.new_scratch_file()};
  link_or_copy(save / tensors_name, *weights.file);
  return weights;
}

reply::Saves SaveStore::list(const std::string& owner, const std::string& model) const {
  reply::Saves found;
  std::vector<fs::path> models;
  if (model.empty()) models = folders_in(folder_of(owner));
  if (is_model_id(model)) models = {folder_of(owner) / model};
  for (const fs::path& folder : models) {
    for (const SaveKind kind : {SaveKind::weights, SaveKind::sampler_weights, SaveKind::external_weights}) {
      for (const fs::path& save : folders_in(folder / name_of(kind))) {
        const SavePath path{folder.filename(), kind, save.filename()};
        if (path.name.starts_with('.')) continue;
        reply::SaveInfo& info = found.saves.emplace_back(reply::SaveInfo{path.text(), kind});
        for (const fs::directory_entry& file : fs::directory_iterator(save))
          info.bytes += file.is_regular_file() ? static_cast<int64_t>(file.file_size()) : 0;
        try {
          const SaveRecord record = SaveRecord::read(save, path);
          info.shape = record.shape;
          info.updates = record.updates;
          info.time = record.time;
        } catch (const InputError&) {
          continue;  // It stays in the list, with rank 0, so that it can be deleted.
        }
      }
    }
  }
  std::ranges::sort(found.saves, {}, &reply::SaveInfo::time);
  return found;
}

void SaveStore::on(const message::FindLastSave& find) {
  message::LastSave last;
  const auto listed = or_refusal<Reply>([&] { return list(find.model.owner, find.model.id); });
  if (const auto* found = std::get_if<reply::Saves>(&listed); found != nullptr && !find.model.id.empty()) {
    for (const reply::SaveInfo& save : found->saves) {
      if (save.kind == SaveKind::weights && save.shape.rank > 0) last.path = save.path;
    }
  }
  find.done(std::move(last));
}

void SaveStore::on(const message::Browse& browse) {
  browse.call.answer(or_refusal<Reply>([&] { return answer(browse.call); }));
}

Reply SaveStore::answer(const Call& call) {
  if (const auto* listing = std::get_if<request::ListSaves>(&call.request))
    return list(call.owner, listing->model);
  if (const auto* deletion = std::get_if<request::DeleteSave>(&call.request)) {
    discard(existing(call.owner, SavePath::parse(deletion->path, context_.limits)));
    return reply::Done{};
  }
  const SavePath path = SavePath::parse(std::get<request::FindFiles>(call.request).path, context_.limits);
  const fs::path save = existing(call.owner, path);
  if (path.kind == SaveKind::weights) {
    throw InputError("{} is a training state, not a PEFT adapter; load it, and save external weights",
                     path.text());
  }
  return reply::Files{
      {{adapter_config_name, save / adapter_config_name}, {tensors_name, save / tensors_name}}};
}

void SaveStore::on(const message::Remove& remove) { remove_quietly(remove.file); }

}  // namespace troupe::steps::front
