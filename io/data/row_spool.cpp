#include "io/data/row_spool.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

// The file's first line has this, and how many rows came before its own.
constexpr int64_t spool_format = 1;

// A line without its end was being written when the process died.
bool read_whole_line(std::ifstream& file, std::string& line) {
  return std::getline(file, line) && !file.eof();
}

}  // namespace

RowSpool::RowSpool(DatasetRequest request, const std::filesystem::path& folder, GrowingStore& store,
                   Range needed, Earlier earlier)
    : request_(std::move(request)),
      store_(store),
      needed_(needed),
      file_(folder / file_name, File::Mode::update),
      rows_(needed.begin) {
  if (request_.goal != Goal::sft)
    throw InputError("rows can be fed only with objective sft; save them in a file, and give dataset_name");
  if (earlier == Earlier::refuse && file_.size() > 0) {
    throw InputError(
        "output_dir {} holds rows that were fed to an unfinished job; set resume_from_checkpoint latest to "
        "go on with them, or overwrite_output_dir to discard them",
        folder.string());
  }
  // New rows meet every check, whatever run they go on with.
  request_.continues_format_1 = false;
  const bool goes_on = earlier == Earlier::take_up && take_up_earlier();
  if (!goes_on) bytes_ = 0;
  std::filesystem::resize_file(file_.path(), bytes_);
  if (!goes_on) append(Json{{"format", spool_format}, {"rows_before", rows_}}.dump());
}

bool RowSpool::take_up_earlier() {
  std::ifstream file(file_.path());
  std::string line;
  if (!read_whole_line(file, line)) return false;
  const Json heading = parse_json_or_null(line);
  if (!heading.is_object() || heading.value("format", Json()) != spool_format ||
      !holds_integer(heading.value("rows_before", Json())) || heading["rows_before"] < 0)
    throw InputError("{} is damaged, or from a later troupe; move it away", file_.path().string());
  int64_t row = heading.at("rows_before");
  if (row > needed_.begin) {
    throw InputError(
        "{} begins after row {}, but the job resumes after row {}; resume from a later checkpoint, or "
        "move the file away and feed its rows again",
        file_.path().string(), row, needed_.begin);
  }
  for (bytes_ = std::ssize(line) + 1; read_whole_line(file, line); ++row) {
    bytes_ += std::ssize(line) + 1;
    // The first row decides the format, even if a checkpoint has it behind.
    if (has_format_ && row < needed_.begin) continue;
    const EncodedRow encoded = encode(line, row, true);
    has_format_ = true;
    if (row >= needed_.begin) store(encoded);
  }
  return row >= needed_.begin;
}

EncodedRow RowSpool::encode(std::string json, int64_t index, bool was_taken) {
  static const std::filesystem::path label = "fed rows";
  const Record record{std::move(json), &label, index + 1};
  if (!has_format_) encoder_.emplace(request_, DataSource{}).choose_format(record);
  EncodedRow row = encoder_->encode(record, was_taken);
  // A row that an earlier job took must keep its place.
  if (was_taken || row.is_stored()) return row;
  if (row.left_out != LeftOut::no)
    throw InputError("{}: the row is empty, held out or marked as not to be learned; feed another",
                     record.place());
  throw InputError(
      "{}: the row has no token to predict{}", record.place(),
      row.truncated ? fmt::format(" within max_length {}; shorten its prompt", request_.max_length) : "");
}

void RowSpool::store(const EncodedRow& row) {
  store_.add(rows_, row.ids, row.class_id ? row.token_types : row.labels, row.class_id, row.values);
  ++rows_;
}

void RowSpool::append(std::string line) {
  // Within JSON that has been parsed, these are only white space.
  std::ranges::replace_if(
      line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  line += '\n';
  file_.write(bytes_, line.data(), std::ssize(line));
  bytes_ += std::ssize(line);
}

void RowSpool::add(std::string_view json) {
  const EncodedRow row = encode(std::string(json), rows_, false);
  const int64_t before = bytes_;
  try {
    append(std::string(json));
    store(row);
    has_format_ = true;
  } catch (const RunError&) {
    std::error_code ignored;
    std::filesystem::resize_file(file_.path(), bytes_ = before, ignored);
    throw;
  }
}

void RowSpool::remove() const {
  std::error_code ignored;
  std::filesystem::remove(file_.path(), ignored);
}

}  // namespace troupe
