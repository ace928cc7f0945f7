#include "io/data/data_source.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "io/data/batches/row_order.hpp"
#include "io/data/formats/row_formats.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {

void check_no_file_shared(const std::vector<DataSource>& training, const std::vector<DataSource>& held_out) {
  const auto identity_of = [](const std::filesystem::path& file) {
    struct stat status {};
    if (::stat(file.c_str(), &status) != 0)
      throw InputError("cannot open {}: {}", file.string(), system_reason());
    return std::pair{status.st_dev, status.st_ino};
  };
  std::set<std::pair<dev_t, ino_t>> trained;
  for (const DataSource& source : training) {
    for (const std::filesystem::path& file : source.files) trained.insert(identity_of(file));
  }
  for (const DataSource& source : held_out) {
    for (const std::filesystem::path& file : source.files) {
      if (!trained.contains(identity_of(file))) continue;
      throw InputError(
          "{} is in both the training data and the held-out data, so its rows would not be held out; name "
          "other rows in eval_dataset_name, or hold some out with eval_split",
          file.string());
    }
  }
}

SourceRecords::SourceRecords(const DatasetRequest& request, const DataSource& source,
                             const ColumnChoice& columns)
    : request_(request), source_(source), columns_(columns) {
  RecordReader whole(source.files, options());
  std::optional<Record> record = whole.next();
  if (!record) throw InputError("{} has no rows; name another dataset or split", source.name);
  first_ = std::move(*record);
  first_.file = &*std::ranges::find(source.files, *first_.file);
  check_columns_exist(whole);
  if (source.weight < 1) choose_rows();
}

ReadingOptions SourceRecords::options() const {
  std::vector<std::string> named{request_.text_field.empty() ? "text" : request_.text_field};
  for (const auto& pair : columns_.names) named.push_back(pair.second);
  return {.column_names = std::move(named),
          .arrow_module = request_.arrow_module,
          .keeps_positions = request_.ignores_labels};
}

// In JSON, a column may first appear in a later row.
void SourceRecords::check_columns_exist(RecordReader& reader) const {
  const ColumnChoice all;
  std::vector<std::string> unseen = columns_.kept;
  for (std::optional<Record> record = first_; !unseen.empty(); record = reader.next()) {
    if (record) {
      for (const Column& column : at_place_of(*record, [&] { return parse_row(record->json); }))
        std::erase_if(unseen,
                      [&](const std::string& name) { return name_key(name) == name_key(column.name); });
    }
    if (unseen.empty()) return;
    if (record && record->line > 0) continue;
    throw InputError("{} has no column '{}', which the mixture names; its columns are {}", source_.name,
                     tokenizer::excerpt(unseen[0]), RowColumns(first_.json, all).describe());
  }
}

void SourceRecords::choose_rows() {
  ReadingOptions counting = options();
  counting.needs_column = [](const std::string&) { return false; };
  RecordReader reader(source_.files, counting);
  int64_t rows = 0;
  while (reader.next()) {
    if (++rows % 4096 == 0 && request_.on_progress) request_.on_progress(0, reader.bytes_total());
  }
  const std::vector<int64_t> order = seeded_permutation(rows, request_.mixture_seed);
  is_chosen_.resize(rows);
  for (const int64_t row :
       slice(order, {0, static_cast<int64_t>(static_cast<double>(rows) * source_.weight)}))
    is_chosen_[row] = true;
}

void SourceRecords::read_only(const std::vector<std::string>& columns) {
  std::set<std::string> keys;
  for (const std::string& name : columns) keys.insert(name_key(name));
  for (const auto& pair : columns_.names) keys.insert(name_key(pair.second));
  ReadingOptions some = options();
  some.needs_column = [this, keys, all = columns.empty()](const std::string& name) {
    return (all || keys.contains(name_key(name))) && columns_.takes(name);
  };
  reader_.emplace(source_.files, std::move(some));
}

std::optional<Record> SourceRecords::next() {
  while (std::optional<Record> record = reader_->next()) {
    const int64_t row = rows_passed_++;
    if (is_chosen_.empty() || (row < std::ssize(is_chosen_) && is_chosen_[row])) return record;
  }
  return std::nullopt;
}

}  // namespace troupe
