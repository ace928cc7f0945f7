#include "io/data/data_files.hpp"

#include <algorithm>
#include <string>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view format;
  std::string_view way_out;
};

constexpr std::string_view convert = "convert it, for example with the datasets library's to_json";
constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view recode = "save it as UTF-8";

// UTF-32's marks come before UTF-16's, since one begins with the other.
constexpr Signature signatures[] = {
    {"\x1F\x8B", "gzip-compressed", unpack},
    {"\x28\xB5\x2F\xFD", "zstd-compressed", unpack},
    {"\xFD\x37zXZ", "xz-compressed", unpack},
    {"BZh", "bzip2-compressed", unpack},
    {"PK\x03\x04", "a zip archive", unpack},
    {"PAR1", "a Parquet file", convert},
    {"ARROW1", "an Arrow file", convert},
    {"\xFF\xFF\xFF\xFF", "an Arrow file", convert},
    {"\xFF\xFE\0\0"sv, "UTF-32 text", recode},
    {"\0\0\xFE\xFF"sv, "UTF-32 text", recode},
    {"\xFF\xFE", "UTF-16 text", recode},
    {"\xFE\xFF", "UTF-16 text", recode},
    {"{\0\"\0"sv, "UTF-16 text", recode},
    {"\0{\0\""sv, "UTF-16 text", recode},
    {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the file itself"},
};

[[noreturn]] void refuse_format(const fs::path& path, std::string_view format, std::string_view way_out) {
  throw InputError("{} is {}, and only JSON Lines (one object on each line) can be read; {}", path.string(),
                   format, way_out);
}

void check_format(const fs::path& path) {
  const File file(path, File::Mode::read);
  std::string bytes(std::min<int64_t>(file.size(), 4096), '\0');
  file.read(0, bytes.data(), std::ssize(bytes));
  std::string_view start = bytes;
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) refuse_format(path, signature.format, signature.way_out);
  }
  if (start.starts_with(byte_order_mark)) start.remove_prefix(byte_order_mark.size());
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(json_white_space)));
  if (start.empty() || start.starts_with('{')) return;

  const fs::path extension = path.extension();
  if (extension == ".csv") refuse_format(path, "a CSV file", convert);
  if (extension == ".tsv") refuse_format(path, "a TSV file", convert);
  if (extension == ".txt") refuse_format(path, "plain text", R"(write each document as {"text": "..."})");
  if (start.starts_with('[')) refuse_format(path, "a JSON array", "convert it with `jq -c '.[]'`");
  const std::string_view line = start.substr(0, start.find('\n'));
  if (line.find(',') != std::string_view::npos && line.find_first_of("{}:") == std::string_view::npos)
    refuse_format(path, "CSV, by the look of its first line", convert);
}

// Hidden files, and the descriptions that come with a published dataset.
bool holds_no_rows(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE") ||
         name.ends_with(".md") || name == "dataset_info.json" || name == "dataset_infos.json";
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    // A broken link stays in the list, to be refused by name.
    std::error_code ignored;
    if (!entry->is_directory(ignored) && !holds_no_rows(entry->path())) files.push_back(entry->path());
  }
  if (error) throw InputError("cannot list {}: {}", folder.string(), error.message());
  if (files.empty()) {
    throw InputError(
        "{} holds no data files, and subfolders are not searched; name a JSON Lines file or its folder",
        folder.string());
  }
  std::sort(files.begin(), files.end());
  return files;
}

bool resembles_hub_name(const fs::path& path) {
  const std::string name = path.string();
  return !name.empty() && path.is_relative() && !name.starts_with('.') &&
         std::count(name.begin(), name.end(), '/') <= 1 && name.find(".json") == std::string::npos;
}

void check_is_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::not_found) {
    throw InputError("the dataset {} does not exist; {}", path.string(),
                     resembles_hub_name(path)
                         ? "hub datasets are not downloaded, so save one as JSON Lines and name that file"
                         : "name a JSON Lines file or a folder of them");
  }
  if (error) throw InputError("cannot open {}: {}", path.string(), error.message());
  if (type != fs::file_type::regular)
    throw InputError("{} is a pipe or a device; write its rows to a file and name that", path.string());
}

}  // namespace

std::vector<fs::path> find_data_files(const fs::path& path) {
  std::error_code ignored;
  std::vector<fs::path> files = fs::is_directory(path, ignored) ? list_folder(path) : std::vector{path};
  for (const fs::path& file : files) {
    check_is_file(file);
    check_format(file);
  }
  return files;
}

}  // namespace troupe
