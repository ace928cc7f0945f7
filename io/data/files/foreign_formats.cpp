#include "io/data/files/foreign_formats.hpp"

#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  std::string_view format;
  std::string_view way_out;
  size_t offset = 0;
};

constexpr std::string_view save_as_csv = R"(save the sheet as "CSV UTF-8")";
constexpr std::string_view extract = "extract its files, and name one or their folder";
constexpr std::string_view gunzip = "unpack it with `gunzip`";
constexpr std::string_view export_rows = "export its rows as JSON Lines or CSV";

constexpr Signature signatures[] = {
    // These are read, unless they are packed.
    {"PAR1\x15", "a gzip-compressed Parquet file", gunzip},
    {"ARROW1\0"sv, "a gzip-compressed Arrow file", gunzip},
    {"\xFF\xFF\xFF\xFF", "a gzip-compressed Arrow file", gunzip},
    {"\xD0\xCF\x11\xE0", "an Excel workbook", save_as_csv},
    {"PK\x03\x04", "a zip archive", extract},
    {"7z\xBC\xAF", "a 7-Zip archive", extract},
    {"Rar!\x1A", "a RAR archive", extract},
    {"ustar\0"sv, "a tar archive", extract, 257},
    {"ustar  \0"sv, "a tar archive", extract, 257},
    {"\x1F\x8B", "gzip-compressed twice", gunzip},
    {"\x28\xB5\x2F\xFD", "zstd-compressed", "unpack it with `unzstd`"},
    {"\xFD\x37zXZ", "xz-compressed", "unpack it with `unxz`"},
    {"BZh", "bzip2-compressed", "unpack it with `bunzip2`"},
    {"\x04\x22\x4D\x18", "LZ4-compressed", "unpack it with `unlz4`"},
    {"\x93NUMPY", "a NumPy array", R"(write each row as a line of JSON, such as {"input_ids": [1, 2]})"},
    {"\x89HDF", "an HDF5 file", export_rows},
    {"SQLite format 3\0"sv, "an SQLite database", export_rows},
    {"%PDF-", "a PDF document", "extract its text, for example with `pdftotext`"},
    {lfs_pointer_start, "a Git LFS pointer", "run `git lfs pull` to get the file itself"},
};

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view format,
                         std::string_view way_out) {
  throw InputError("{} is {}, which cannot be read as data; {}", path.string(), format, way_out);
}

}  // namespace

void refuse_foreign_format(const std::filesystem::path& path, std::string_view start) {
  const auto holds = [&](std::string_view part) { return start.find(part) != std::string_view::npos; };
  if (start.starts_with("PK\x03\x04") && (holds("xl/workbook") || holds("xl/worksheets")))
    refuse(path, "an Excel workbook", save_as_csv);
  if (start.starts_with("PK\x03\x04") && holds("opendocument.spreadsheet"))
    refuse(path, "an OpenDocument spreadsheet", save_as_csv);
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    refuse(path, "a Python pickle", "load it in Python, and write each row as a line with `json.dumps`");
  for (const Signature& signature : signatures) {
    if (start.size() > signature.offset && start.substr(signature.offset).starts_with(signature.bytes))
      refuse(path, signature.format, signature.way_out);
  }
}

}  // namespace troupe
