// Finds a row's columns by the names that the formats use, whatever the file calls them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/formats/names.hpp"
#include "io/data/formats/row_json.hpp"

namespace troupe {

// From a format's name for a column to the file's.
using ColumnNames = std::map<std::string, std::string, std::less<>>;

// Reads items such as prompt=question. Throws InputError.
ColumnNames parse_column_names(const std::vector<std::string>& items);

struct DatasetOptions;
struct DataSource;

// Which columns of a source's rows are read, and by what names.
struct ColumnChoice {
  // The names in a source's columns take the place of dataset_columns. Throws InputError.
  static ColumnChoice of(const DatasetOptions& options, const DataSource& source);

  bool takes(std::string_view column) const;

  ColumnNames names;
  std::vector<std::string> kept;  // Empty for all.
  std::vector<std::string> ignored;
};

// Every member throws InputError, to which the caller adds file:line.
class RowColumns {
 public:
  // `choice` must outlive this.
  RowColumns(std::string_view record, const ColumnChoice& choice);

  // A null counts as absent: tables write one where a row lacks a column.
  const Json* find(std::string_view name);
  const Json& required(std::string_view name);

  const std::string& string(std::string_view name);
  // Empty if the column is absent.
  std::string_view optional_string(std::string_view name);

  // For lists and objects, which a table holds as JSON text. An empty cell counts as absent.
  const Json* find_nested(std::string_view name);
  const Json& required_nested(std::string_view name);

  // Refuses a value that was too deep or too wide to be read whole.
  void check_whole(std::string_view name);
  [[noreturn]] static void refuse_cut(const Column& column);

  // Throws if `names` maps a name to a column that the row does not have.
  void check_names();

  // As the file spells it.
  std::string_view spelling_of(std::string_view name);

  const std::vector<Column>& columns() const { return columns_; }

  // The names of the first few columns.
  std::string describe() const;

 private:
  Column* column_for(std::string_view name);

  std::vector<Column> columns_;
  std::vector<std::string> keys_;  // The name_key of each column.
  const ColumnNames& names_;
};

}  // namespace troupe
