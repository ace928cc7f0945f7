// Reads the frames of the operations on a client's files.
#pragma once

#include <array>

#include "actors/service/requests/responder.hpp"

namespace troupe::service {

inline constexpr auto file_operations =
    std::to_array<std::string_view>({"upload", "files", "download", "remove"});

constexpr int64_t file_piece_bytes = 1 << 20;
constexpr size_t largest_file_request = file_piece_bytes + (16 << 10);

// A job's model, or else a path in the client's folder.
struct FileSource {
  std::optional<int64_t> job_id;
  std::string path;
};

struct UploadPiece {
  std::string path;
  int64_t size = 0;    // Of the whole file.
  std::string sha256;  // Likewise.
  bool overwrite = false;
  int64_t offset = 0;
  std::vector<uint8_t> data;
};

struct FileListRequest {
  FileSource source;
  bool recursive = false;
  std::string after;
};

struct DownloadPiece {
  FileSource source;
  std::string name;  // As the listing of `source` gave it.
  std::string revision;
  int64_t offset = 0;
};

struct FileRemoval {
  std::string path;
};

using FileRequest = std::variant<UploadPiece, FileListRequest, DownloadPiece, FileRemoval>;

// Takes the result of unpack_outline.
bool is_file_request(const Json& outline);

// Sets `asker.tag`. Throws InputError.
FileRequest read_file_request(std::string_view frame, Asker& asker);

}  // namespace troupe::service
