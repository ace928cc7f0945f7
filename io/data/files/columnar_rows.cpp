#include "io/data/files/columnar_rows.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/letter_case.hpp"
#include "io/json_file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

const char* format_name(ArrowFormat format) { return format == ArrowFormat::parquet ? "Parquet" : "Arrow"; }

decltype(&troupe_open_arrow_2) load_arrow(const std::filesystem::path& module,
                                          const std::filesystem::path& file, ArrowFormat format) {
  if (!is_file(module)) {
    throw InputError(
        "{} is a file in {}'s format, and there is no module to read it at {}. Build troupe on x86-64 where "
        "pip "
        "can download pyarrow, or convert the rows to JSON Lines, as with `datasets.Dataset.to_json`",
        file.string(), format_name(format), module.string());
  }
  void* library = ::dlopen(std::filesystem::absolute(module).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, "troupe_open_arrow_2");
  if (entry == nullptr) {
    throw InputError("cannot load the module that reads {}: {}; build or install troupe again", file.string(),
                     ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is per thread.
  }
  return reinterpret_cast<decltype(&troupe_open_arrow_2)>(entry);
}

// The datasets library describes its columns as {"info": {"features": {NAME: {"_type": ..., ...}}}}.
ClassNames class_names_in(const std::string& metadata) {
  using nlohmann::json;
  if (metadata.empty()) return {};
  if (const std::optional<std::string> excess = json_excess(metadata, {}))
    throw std::runtime_error("its metadata " + *excess);
  json description = json::parse(metadata);
  ClassNames names;
  for (const auto& [column, feature] : description["info"]["features"].items()) {
    if (feature.is_object() && feature.value("_type", json()) == "ClassLabel" && !feature["names"].empty())
      feature["names"].get_to(names[column]);
  }
  return names;
}

}  // namespace

std::filesystem::path arrow_module_of(const std::filesystem::path& program, const Environment& environment) {
  if (const std::optional<std::string> named = environment.get("TROUPE_ARROW_MODULE")) return *named;
  std::error_code unknown;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(program, unknown).parent_path();
  const std::filesystem::path installed = (folder / TROUPE_ARROW_FROM_PROGRAM).lexically_normal();
  const std::filesystem::path beside = folder / installed.filename();
  return !is_present(beside) && is_present(installed) ? installed : beside;
}

std::optional<ArrowFormat> columnar_format_of(const std::filesystem::path& path) {
  using namespace std::string_view_literals;
  const File file(path, File::Mode::read);
  std::string start(std::min<size_t>(file.size(), lfs_pointer_start.size()), '\0');
  file.read(0, start.data(), std::ssize(start));
  if (start.starts_with("ARROW1\0"sv)) return ArrowFormat::ipc_file;
  if (start.starts_with("\xFF\xFF\xFF\xFF")) return ArrowFormat::ipc_stream;
  // The name tells of a file whose start is damaged.
  if (start.starts_with("PAR1\x15") ||
      (lower_case(path.extension().string()) == ".parquet" && start != lfs_pointer_start))
    return ArrowFormat::parquet;
  return std::nullopt;
}

ColumnarRows::ColumnarRows(std::filesystem::path path, ArrowFormat format, const ReadingOptions& options)
    : path_(std::move(path)), format_(format) {
  const auto open_table = load_arrow(options.arrow_module, path_, format);
  try {
    table_.reset(open_table(path_.c_str(), format));
    class_names_ = std::make_shared<ClassNames>(class_names_in(table_->metadata("huggingface")));
    const std::vector<std::string> names = table_->column_names();
    std::vector<int> columns;
    for (int column = 0; column < std::ssize(names); ++column) {
      if (!options.needs_column || options.needs_column(names[column])) columns.push_back(column);
    }
    table_->select(columns);
  } catch (const std::exception& fault) {
    refuse(fault);
  }
}

std::optional<Record> ColumnarRows::next() {
  Record record{.class_names = class_names_};
  try {
    if (!table_->next(record.json, TextSource::largest_row)) return std::nullopt;
  } catch (const std::exception& fault) {
    refuse(fault);
  }
  record.number = ++rows_;
  if (record.json.size() > TextSource::largest_row) {
    throw InputError("{} (row {}): this row is longer than the limit of {} MiB; split it", path_.string(),
                     rows_, TextSource::largest_row >> 20);
  }
  return record;
}

void ColumnarRows::refuse(const std::exception& fault) const {
  throw InputError(
      "{} cannot be read as {}{}, so it is damaged or cut short; download or write it again ({})",
      path_.string(), format_name(format_), rows_ > 0 ? fmt::format(" after row {}", rows_) : "",
      tokenizer::excerpt(fault.what(), 200));
}

}  // namespace troupe
