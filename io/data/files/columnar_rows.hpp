// The rows of a Parquet or Arrow file, through the module that holds Apache Arrow.
#pragma once

#include "core/environment.hpp"
#include "io/arrow/arrow_table.hpp"
#include "io/data/files/file_rows.hpp"

namespace troupe {

// Where the module of this troupe program is, if it has one.
std::filesystem::path arrow_module_of(const std::filesystem::path& program, const Environment& environment);

// Nothing for a file of another format.
std::optional<ArrowFormat> columnar_format_of(const std::filesystem::path& path);

// The constructor and next() throw InputError.
class ColumnarRows : public FileRows {
 public:
  ColumnarRows(std::filesystem::path path, ArrowFormat format, const ReadingOptions& options);

  std::optional<Record> next() override;
  double share_done() const { return table_->share_done(); }

 private:
  [[noreturn]] void refuse(const std::exception& fault) const;

  const std::filesystem::path path_;
  const ArrowFormat format_;
  std::unique_ptr<ArrowTable> table_;
  std::shared_ptr<const ClassNames> class_names_;
  int64_t rows_ = 0;
};

}  // namespace troupe
