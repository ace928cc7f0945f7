#include "io/arrow/arrow_table.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace troupe {
namespace {

using Type = arrow::Type;

// Stands for bytes that are not read. It is no string, so that it cannot be trained on as text.
constexpr std::string_view binary_value = R"({"binary":true})";

// With rows of a mebibyte, a batch still fits in 64 MiB.
constexpr int64_t batch_rows = 64;

void require(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of(arrow::Result<T> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

template <class T>
const T& as(const arrow::Array& array) {
  return static_cast<const T&>(array);
}

bool holds_binary(const arrow::DataType& type) {
  switch (type.id()) {
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY: return true;
    case Type::DICTIONARY: return holds_binary(*static_cast<const arrow::DictionaryType&>(type).value_type());
    case Type::EXTENSION: return holds_binary(*static_cast<const arrow::ExtensionType&>(type).storage_type());
    default:
      return std::ranges::any_of(type.fields(),
                                 [](const auto& field) { return holds_binary(*field->type()); });
  }
}

// Appends values as JSON. Bytes that are not UTF-8 pass, for the row's parser to name.
struct JsonWriter {
  std::string& json;
  size_t most_bytes;  // A few bytes of a file can stand for billions of nulls, or of a dictionary's words.
  // Arrow gives every struct the fields of all, as nulls, and these are left out again. An image keeps them,
  // or it would look empty without its bytes.
  bool keeps_nulls = false;

  void text(std::string_view bytes) const {
    json += '"';
    for (size_t start = 0; start < bytes.size();) {
      size_t end = start;
      while (end < bytes.size() && static_cast<unsigned char>(bytes[end]) >= ' ' && bytes[end] != '"' &&
             bytes[end] != '\\')
        ++end;
      json += bytes.substr(start, end - start);
      if (end < bytes.size()) {
        constexpr std::string_view digits = "0123456789abcdef";
        json.append("\\u00").append({digits[bytes[end] >> 4], digits[bytes[end] & 15]});
      }
      start = end + 1;
    }
    json += '"';
  }

  template <class Array>
  void number(const arrow::Array& array, int64_t row) const {
    const auto given = as<Array>(array).Value(row);
    std::array<char, 32> buffer{};
    const std::string_view digits(buffer.data(),
                                  std::to_chars(buffer.data(), buffer.data() + buffer.size(), given).ptr);
    if constexpr (std::is_floating_point_v<decltype(given)>) {
      if (!std::isfinite(given)) return void(json += "null");
      // A score of 1.0 must not pass for the class 1.
      json.append(digits).append(digits.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    } else {
      json += digits;
    }
  }

  template <class Array>
  void list(const arrow::Array& array, int64_t row) const {
    const auto& lists = as<Array>(array);
    const arrow::Array& items = *lists.values();
    json += '[';
    for (int64_t item = 0; item < lists.value_length(row) && json.size() <= most_bytes; ++item) {
      if (item > 0) json += ',';
      value(items, lists.value_offset(row) + item);
    }
    json += ']';
  }

  void key(std::string_view name) const {
    if (json.back() != '{') json += ',';
    text(name);
    json += ':';
  }

  void object(const arrow::StructArray& array, int64_t row) const {
    json += '{';
    for (int field = 0; field < array.num_fields(); ++field) {
      if (!keeps_nulls && array.field(field)->IsNull(row)) continue;
      key(array.type()->field(field)->name());
      value(*array.field(field), row);
    }
    json += '}';
  }

  void map(const arrow::MapArray& array, int64_t row) const {
    json += '{';
    for (int64_t item = array.value_offset(row);
         item < array.value_offset(row + 1) && json.size() <= most_bytes; ++item) {
      key(value_of(array.keys()->GetScalar(item))->ToString());
      value(*array.items(), item);
    }
    json += '}';
  }

  void extension(const arrow::ExtensionArray& array, int64_t row) const {
    const arrow::Array& storage = *array.storage();
    if (array.extension_type()->extension_name() != "arrow.json") return value(storage, row);
    json += storage.type_id() == Type::STRING         ? as<arrow::StringArray>(storage).GetView(row)
            : storage.type_id() == Type::LARGE_STRING ? as<arrow::LargeStringArray>(storage).GetView(row)
                                                      : as<arrow::StringViewArray>(storage).GetView(row);
  }

  void value(const arrow::Array& array, int64_t row) const {
    if (array.IsNull(row)) return void(json += "null");
    // clang-format off
    switch (array.type_id()) {
      case Type::BOOL: return void(json += as<arrow::BooleanArray>(array).Value(row) ? "true" : "false");
      case Type::INT8: return number<arrow::Int8Array>(array, row);
      case Type::INT16: return number<arrow::Int16Array>(array, row);
      case Type::INT32: return number<arrow::Int32Array>(array, row);
      case Type::INT64: return number<arrow::Int64Array>(array, row);
      case Type::UINT8: return number<arrow::UInt8Array>(array, row);
      case Type::UINT16: return number<arrow::UInt16Array>(array, row);
      case Type::UINT32: return number<arrow::UInt32Array>(array, row);
      case Type::UINT64: return number<arrow::UInt64Array>(array, row);
      case Type::FLOAT: return number<arrow::FloatArray>(array, row);
      case Type::DOUBLE: return number<arrow::DoubleArray>(array, row);
      case Type::STRING: return text(as<arrow::StringArray>(array).GetView(row));
      case Type::LARGE_STRING: return text(as<arrow::LargeStringArray>(array).GetView(row));
      case Type::STRING_VIEW: return text(as<arrow::StringViewArray>(array).GetView(row));
      case Type::LIST: return list<arrow::ListArray>(array, row);
      case Type::LARGE_LIST: return list<arrow::LargeListArray>(array, row);
      case Type::LIST_VIEW: return list<arrow::ListViewArray>(array, row);
      case Type::LARGE_LIST_VIEW: return list<arrow::LargeListViewArray>(array, row);
      case Type::FIXED_SIZE_LIST: return list<arrow::FixedSizeListArray>(array, row);
      case Type::STRUCT: return object(as<arrow::StructArray>(array), row);
      case Type::MAP: return map(as<arrow::MapArray>(array), row);
      case Type::EXTENSION: return extension(as<arrow::ExtensionArray>(array), row);
      default: break;
    }
    // clang-format on
    if (array.type_id() == Type::DICTIONARY) {
      const auto& indices = as<arrow::DictionaryArray>(array);
      return value(*indices.dictionary(), indices.GetValueIndex(row));
    }
    if (holds_binary(*array.type())) return void(json += binary_value);
    text(value_of(array.GetScalar(row))->ToString());  // Dates, decimals and the like.
  }
};

// Turns the batches of either format into rows.
class BatchedTable : public ArrowTable {
 public:
  explicit BatchedTable(const char* path) : file_(value_of(arrow::io::ReadableFile::Open(path, pool_))) {}

  std::vector<std::string> column_names() const override { return schema_->field_names(); }

  std::string metadata(const std::string& key) const override {
    return schema_->HasMetadata() ? schema_->metadata()->Get(key).ValueOr("") : "";
  }

  void select(const std::vector<int>& columns) override {
    const std::vector<int> places = start(columns);
    for (size_t index = 0; index < columns.size(); ++index) {
      const arrow::Field& field = *schema_->field(columns[index]);
      columns_.push_back({field.name(), places[index], holds_binary(*field.type())});
    }
  }

  bool next(std::string& json, size_t most_bytes) override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch();
      row_ = 0;
      if (!batch_) return false;
    }
    json += '{';
    for (const Column& column : columns_) {
      const JsonWriter writer{json, most_bytes, column.has_binary};
      writer.key(column.name);
      column.place == unread ? void(json += binary_value) : writer.value(*batch_->column(column.place), row_);
    }
    json += '}';
    ++row_;
    return true;
  }

 protected:
  static constexpr int unread = -1;

  // Returns where each of these columns will be in a batch.
  virtual std::vector<int> start(const std::vector<int>& columns) = 0;
  // Null at the end.
  virtual std::shared_ptr<arrow::RecordBatch> next_batch() = 0;

  // Arrow's default pool holds on to freed memory.
  arrow::MemoryPool* pool_ = arrow::system_memory_pool();
  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::shared_ptr<arrow::Schema> schema_;

 private:
  struct Column {
    std::string name;
    int place;
    bool has_binary;
  };

  std::vector<Column> columns_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t row_ = 0;
};

// Holds a page and a small buffer of each column that it reads, however large a row group is.
class ParquetTable final : public BatchedTable {
 public:
  explicit ParquetTable(const char* path) : BatchedTable(path) {
    parquet::ReaderProperties pages(pool_);
    pages.enable_buffered_stream();
    pages.set_buffer_size(1 << 16);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(batch_rows);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    require(builder.Open(file_, pages));
    rows_ = builder.raw_reader()->metadata()->num_rows();
    reader_ = value_of(builder.memory_pool(pool_)->properties(batches)->Build());
    require(reader_->GetSchema(&schema_));
  }

  double share_done() const override {
    return static_cast<double>(rows_done_) / static_cast<double>(std::max<int64_t>(rows_, 1));
  }

 private:
  static void add_leaves(const parquet::arrow::SchemaField& node, std::vector<int>& leaves) {
    if (node.is_leaf() && !holds_binary(*node.field->type())) leaves.push_back(node.column_index);
    // Half of a map cannot be read.
    if (node.field->type()->id() == Type::MAP && holds_binary(*node.field->type())) return;
    for (const parquet::arrow::SchemaField& child : node.children) add_leaves(child, leaves);
  }

  std::vector<int> start(const std::vector<int>& columns) override {
    std::vector<int> leaves;
    std::vector<int> places;
    int read = 0;
    for (const int column : columns) {
      const size_t before = leaves.size();
      add_leaves(reader_->manifest().schema_fields.at(column), leaves);
      places.push_back(leaves.size() > before ? read++ : unread);
    }
    std::vector<int> row_groups(reader_->num_row_groups());
    std::iota(row_groups.begin(), row_groups.end(), 0);
    batches_ = value_of(reader_->GetRecordBatchReader(row_groups, leaves));
    return places;
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    std::shared_ptr<arrow::RecordBatch> batch = value_of(batches_->Next());
    if (batch) require(batch->Validate());
    rows_done_ += batch ? batch->num_rows() : 0;
    if (batch ? rows_done_ > rows_ : rows_done_ < rows_)
      throw std::runtime_error("its footer counts " + std::to_string(rows_) + " rows");
    return batch;
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  int64_t rows_ = 0;
  int64_t rows_done_ = 0;
};

// Holds one record batch, as large as its writer made it.
class IpcTable final : public BatchedTable {
 public:
  IpcTable(const char* path, bool is_stream)
      : BatchedTable(path), is_stream_(is_stream), bytes_(value_of(file_->GetSize())) {
    // A stream that was cut between two batches would look whole.
    constexpr std::string_view end_mark("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    if (is_stream && (bytes_ < 8 || value_of(file_->ReadAt(bytes_ - 8, 8))->ToString() != end_mark))
      throw std::runtime_error("the stream has no end mark");
    open({});
    schema_ = is_stream ? stream_->schema() : indexed_->schema();
  }

  double share_done() const override {
    return is_stream_ ? static_cast<double>(file_->Tell().ValueOr(0)) / static_cast<double>(bytes_)
                      : static_cast<double>(batches_done_) / std::max(indexed_->num_record_batches(), 1);
  }

 private:
  void open(const std::vector<int>& columns) {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = pool_;
    options.use_threads = false;
    options.included_fields = columns;
    require(file_->Seek(0));
    if (is_stream_) {
      stream_ = value_of(arrow::ipc::RecordBatchStreamReader::Open(file_.get(), options));
    } else {
      indexed_ = value_of(arrow::ipc::RecordBatchFileReader::Open(file_.get(), options));
    }
  }

  std::vector<int> start(const std::vector<int>& columns) override {
    open(columns);
    std::vector<int> places(columns.size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    if (!is_stream_ && batches_done_ == indexed_->num_record_batches()) return nullptr;
    std::shared_ptr<arrow::RecordBatch> batch =
        value_of(is_stream_ ? stream_->Next() : indexed_->ReadRecordBatch(batches_done_++));
    // Offsets come straight from the file.
    if (batch) require(batch->ValidateFull());
    return batch;
  }

  const bool is_stream_;
  const int64_t bytes_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int batches_done_ = 0;
};

}  // namespace
}  // namespace troupe

troupe::ArrowTable* troupe_open_arrow_2(const char* path, troupe::ArrowFormat format) {
  using troupe::ArrowFormat;
  if (format == ArrowFormat::parquet) return new troupe::ParquetTable(path);
  return new troupe::IpcTable(path, format == ArrowFormat::ipc_stream);
}
