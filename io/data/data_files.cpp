#include "io/data/data_files.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "core/error.hpp"
#include "io/data/files/byte_source.hpp"
#include "io/data/files/foreign_formats.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Hidden files, what Windows and Excel leave behind, and the descriptions that come with a published dataset.
bool holds_no_rows(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE") ||
         name.ends_with(".md") || name == "dataset_info.json" || name == "dataset_infos.json" ||
         name.starts_with("~$") || name == "Thumbs.db" || name == "desktop.ini" ||
         name.ends_with(":Zone.Identifier");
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
        "{} holds no data files, and subfolders are not searched; name a data file or its folder",
        folder.string());
  }
  std::sort(files.begin(), files.end());
  for (const fs::path& file : files) {
    if (std::binary_search(files.begin(), files.end(), fs::path(file.string() + ".gz")))
      throw InputError("{} is there both packed and unpacked, so its rows would count twice; move one away",
                       file.string());
  }
  return files;
}

bool resembles_hub_name(const fs::path& path) {
  const std::string name = path.string();
  constexpr std::array extensions{".json", ".csv", ".tsv", ".txt", ".gz", ".parquet"};
  return !name.empty() && path.is_relative() && !name.starts_with('.') &&
         std::count(name.begin(), name.end(), '/') <= 1 &&
         std::ranges::none_of(extensions,
                              [&](const char* part) { return name.find(part) != std::string::npos; });
}

void check_is_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::not_found) {
    throw InputError("the dataset {} does not exist; {}", path.string(),
                     resembles_hub_name(path)
                         ? "hub datasets are not downloaded, so save one as JSON Lines and name that file"
                         : "name a data file or a folder of them");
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
    refuse_foreign_format(file, ByteSource(file).next_block());
  }
  return files;
}

}  // namespace troupe
