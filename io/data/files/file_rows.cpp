#include "io/data/files/file_rows.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/data/files/json_rows.hpp"
#include "io/data/files/table_rows.hpp"

namespace troupe {
namespace {

constexpr size_t sample_bytes = 1 << 16;

class LineRows : public FileRows {
 public:
  explicit LineRows(TextSource& text) : text_(text) {}

  std::optional<Record> next() override {
    for (int64_t number = text_.line(); const std::optional<std::string> line = text_.read_line(); ++number) {
      if (!trimmed(*line).empty())
        return Record{.json = nlohmann::json{{"text", *line}}.dump(), .line = number};
    }
    return std::nullopt;
  }

 private:
  TextSource& text_;
};

std::string extension_of(const std::filesystem::path& path) {
  const std::filesystem::path name = folded(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

// Prose may start with a bracket too.
bool starts_with_json_row(std::string_view text) {
  const auto take = [&](char mark) {
    text = trimmed(text);
    const bool is_there = text.starts_with(mark);
    if (is_there) text.remove_prefix(1);
    return is_there;
  };
  take('[');
  return take('{') && take('"');
}

}  // namespace

std::unique_ptr<FileRows> open_rows(const std::filesystem::path& path, TextSource& text,
                                    const std::vector<std::string>& column_names) {
  const std::string extension = extension_of(path);
  const std::string_view sample = text.peek(sample_bytes);
  const std::string_view start = trimmed(sample);
  const bool is_text = extension == ".txt" || extension == ".text";
  if (start.starts_with("```") && !is_text)
    text.refuse(1, "the file starts with a Markdown code fence; remove the lines with ```");
  if (starts_with_json_row(start) || extension.starts_with(".json") || extension == ".ndjson")
    return std::make_unique<JsonRows>(text);

  const bool is_tabbed = extension == ".tsv" || extension == ".tab";
  const TableLayout layout = find_table_layout(sample, is_tabbed ? '\t' : ',', column_names);
  // Excel gives the name .txt to tables with tabs.
  const bool has_header = layout.header_line == 1 && layout.columns > 1 &&
                          layout.known_columns >= (layout.dialect.separator == '\t' ? 1 : 2);
  if (extension == ".csv" || is_tabbed || has_header) return std::make_unique<TableRows>(text, layout);
  if (is_text) return std::make_unique<LineRows>(text);
  if (start.empty() || start.starts_with('{') || start.starts_with('['))
    return std::make_unique<JsonRows>(text);
  throw InputError(
      "neither the name nor the start of {} tells its format; give it the extension .jsonl, .json, .csv, "
      ".tsv or .txt, or move it away if it holds no rows",
      path.string());
}

}  // namespace troupe
