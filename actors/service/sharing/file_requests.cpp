#include "actors/service/sharing/file_requests.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"
#include "io/weights/shard_index.hpp"

namespace troupe::service {
namespace {

constexpr FrameLimits file_request_limits{
    .bytes = largest_file_request, .depth = 1, .entries = 16, .takes_binaries = true};
constexpr size_t most_file_path_bytes = 4096;
constexpr int64_t largest_upload = int64_t{1} << 40;
constexpr size_t sha256_digits = 64;

std::string needed_text(RequestFields& fields, const char* name, const char* meaning) {
  if (std::optional<std::string> text = fields.text(name, most_file_path_bytes)) return std::move(*text);
  throw InputError("{} is missing; it takes {}", name, meaning);
}

FileSource read_source(RequestFields& fields) {
  FileSource source{fields.integer("job_id", 0, INT64_MAX),
                    fields.text("path", most_file_path_bytes).value_or("")};
  if (source.job_id && !source.path.empty())
    throw InputError("job_id and path both say which files are meant; give one");
  return source;
}

UploadPiece read_upload(RequestFields& fields) {
  UploadPiece piece{.path = needed_text(fields, "path", "the file's name in your folder"),
                    .size = fields.integer("size", 0, largest_upload).value_or(-1),
                    .sha256 = needed_text(fields, "sha256", "the checksum of the whole file"),
                    .overwrite = fields.truth("overwrite"),
                    .offset = fields.integer("offset", 0, largest_upload).value_or(0)};
  if (piece.size < 0) throw InputError("size is missing; it takes the bytes of the whole file");
  if (piece.sha256.size() != sha256_digits ||
      piece.sha256.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw InputError("sha256 is '{:.100}'; it takes 64 hexadecimal digits in lower case", piece.sha256);
  const Json* data = fields.take("data");
  if (data == nullptr || !data->is_binary()) throw InputError("data takes a piece of the file, as a binary");
  piece.data = data->get_binary();
  const int64_t bytes = std::ssize(piece.data);
  if (bytes > file_piece_bytes)
    throw FrameTooLarge("data has {} bytes, and {} is the most; send it in pieces", bytes, file_piece_bytes);
  if (piece.offset + bytes > piece.size)
    throw InputError("data ends at byte {}, past the size of {}", piece.offset + bytes, piece.size);
  return piece;
}

DownloadPiece read_download(RequestFields& fields) {
  DownloadPiece piece{read_source(fields), needed_text(fields, "name", "a name that `files` gave"),
                      needed_text(fields, "revision", "the revision that `files` gave"),
                      fields.integer("offset", 0, INT64_MAX).value_or(0)};
  if (!stays_inside_folder(piece.name))
    throw InputError("name is '{:.100}'; it takes a name that `files` gave", piece.name);
  return piece;
}

FileRequest read_file_operation(const std::string& op, RequestFields& fields) {
  if (op == "upload") return read_upload(fields);
  if (op == "download") return read_download(fields);
  if (op == "remove") return FileRemoval{needed_text(fields, "path", "a file or a folder of yours")};
  if (op != "files") throw InputError("op is '{}', which is no operation on files", op);
  return FileListRequest{read_source(fields), fields.truth("recursive"),
                         fields.text("after", most_file_path_bytes).value_or("")};
}

}  // namespace

bool is_file_request(const Json& outline) {
  const auto op = outline.find("op");
  return op != outline.end() && op->is_string() &&
         std::ranges::count(file_operations, op->get_ref<const std::string&>()) > 0;
}

FileRequest read_file_request(std::string_view frame, Asker& asker) {
  const Json request = unpack_json(frame, file_request_limits);
  RequestFields fields(request);
  const std::string op = fields.envelope(asker);
  FileRequest operation = read_file_operation(op, fields);
  fields.refuse_the_rest(op);
  return operation;
}

}  // namespace troupe::service
