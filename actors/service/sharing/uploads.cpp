#include "actors/service/sharing/uploads.hpp"

#include <algorithm>

#include "config/byte_count.hpp"
#include "io/input_file.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

// Syncing as the file grows keeps the last piece's answer quick.
constexpr int64_t most_unsynced_bytes = 64 << 20;

[[noreturn]] void refuse_to_replace(const UploadPiece& piece) {
  throw Refusal("conflict", "{} is in your folder already, with other contents; set overwrite to replace it",
                piece.path);
}

void check_can_hold_file(const fs::path& target, const UploadPiece& piece) {
  fs::path folder = target.parent_path();
  while (!is_present(folder)) folder = folder.parent_path();
  if (!fs::is_directory(folder) || (is_present(target) && !is_file(target)))
    throw Refusal("conflict", "{} is a folder, or lies under a file; choose another name", piece.path);
}

}  // namespace

Uploads::Progress Uploads::take(const ClientAccess& client, const fs::path& target, const UploadPiece& piece,
                                const std::function<void()>& before_writing) {
  auto upload = std::ranges::find_if(uploads_, [&](const Upload& open) {
    return open.target == target && open.size == piece.size && open.sha256 == piece.sha256;
  });
  if (upload == uploads_.end()) {
    if (piece.offset > 0) return {};
    if (piece.overwrite || !is_present(target)) before_writing();
    upload = uploads_.insert(uploads_.end(), begin(client, target, piece));
  }
  upload->last_piece = std::chrono::steady_clock::now();
  if (piece.offset != upload->received) return {upload->received};
  try {
    append(*upload, piece);
    if (upload->received < upload->size) return {upload->received};
    if (upload->staging) before_writing();
    finish(*upload, piece);
  } catch (const std::exception&) {
    uploads_.erase(upload);
    throw;
  }
  uploads_.erase(upload);
  return {piece.size, true};
}

Uploads::Upload Uploads::begin(const ClientAccess& client, const fs::path& target,
                               const UploadPiece& piece) const {
  if (count_of(client) == most_for_a_key)
    throw Refusal("busy", "{} uploads with this key are under way; finish or remove one", most_for_a_key);
  check_can_hold_file(target, piece);
  Upload upload{client.places().home, target, piece.size, piece.sha256};
  // Sending the same file again is no conflict, so that a request whose reply was lost can be repeated.
  if (is_present(target) && !piece.overwrite) {
    client.places().check_hard_links("path", target);
    if (upload.file.emplace(target, File::Mode::read).size() != piece.size) refuse_to_replace(piece);
    return upload;
  }
  client.check_room(std::max<int64_t>(piece.size, 1));
  const fs::path folder = upload.home / ClientAccess::uploads_folder;
  fs::create_directories(folder);
  if (const auto free = static_cast<int64_t>(fs::space(folder).available); free < piece.size)
    throw Refusal("too_large", "the file has {}, and the service's disk has {} free", bytes_text(piece.size),
                  bytes_text(free));
  upload.staging = std::make_unique<TemporaryFolder>(folder);
  // With its whole size, it counts towards the quota from the start.
  fs::resize_file(upload.file.emplace(upload.staging->path() / "file", File::Mode::replace).path(),
                  piece.size);
  return upload;
}

void Uploads::append(Upload& upload, const UploadPiece& piece) {
  const int64_t bytes = std::ssize(piece.data);
  if (upload.staging) {
    upload.file->write(piece.offset, piece.data.data(), bytes);
    if (piece.offset / most_unsynced_bytes != (piece.offset + bytes) / most_unsynced_bytes)
      upload.file->sync();
  } else {
    std::vector<uint8_t> present(bytes);
    upload.file->read(piece.offset, present.data(), bytes);
    if (present != piece.data) refuse_to_replace(piece);
  }
  upload.hash.add(piece.data.data(), bytes);
  upload.received += bytes;
}

void Uploads::finish(Upload& upload, const UploadPiece& piece) {
  if (const std::string found = upload.hash.finish(); found != upload.sha256)
    throw InputError("the pieces of {} have the sha256 {}, not {}; upload it again once it no longer changes",
                     piece.path, found, upload.sha256);
  if (!upload.staging) return;
  check_can_hold_file(upload.target, piece);
  if (is_present(upload.target) && !piece.overwrite) refuse_to_replace(piece);
  upload.file->sync();
  fs::create_directories(upload.target.parent_path());
  fs::rename(upload.file->path(), upload.target);
  for (fs::path named = upload.target; named != upload.home; named = named.parent_path())
    File(named.parent_path(), File::Mode::read).sync();
}

int64_t Uploads::count_of(const ClientAccess& client) const {
  return std::ranges::count(uploads_, client.places().home, &Upload::home);
}

void Uploads::drop_under(const fs::path& path) {
  uploads_.remove_if([&](const Upload& upload) { return is_under(upload.target, path); });
}

void Uploads::drop_idle(const ClientAccess& client) {
  const auto now = std::chrono::steady_clock::now();
  uploads_.remove_if([&](const Upload& upload) { return now - upload.last_piece > most_idle; });
  if (count_of(client) == 0) fs::remove_all(client.places().home / ClientAccess::uploads_folder);
}

}  // namespace troupe::service
