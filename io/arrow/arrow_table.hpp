// The interface of libtroupe_arrow.so, the only part of troupe that links Apache Arrow.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

enum class ArrowFormat { parquet, ipc_file, ipc_stream };

// One open file, read a batch of rows at a time. Its members throw std::exception with Arrow's own words.
class ArrowTable {
 public:
  virtual ~ArrowTable() = default;

  virtual std::vector<std::string> column_names() const = 0;

  // An entry of the schema's metadata, or an empty string.
  virtual std::string metadata(const std::string& key) const = 0;

  // Takes indices into column_names(), ascending. Call it once, before next().
  virtual void select(const std::vector<int>& columns) = 0;

  // Appends the next row as a JSON object, which is cut short soon after it passes `most_bytes`. False at the
  // end.
  virtual bool next(std::string& json, size_t most_bytes) = 0;

  // How much of the file has been read, from 0 to 1.
  virtual double share_done() const = 0;
};

}  // namespace troupe

// The caller owns the result. The number in the name changes with the interface.
extern "C" [[gnu::visibility("default")]] troupe::ArrowTable* troupe_open_arrow_2(const char* path,
                                                                                  troupe::ArrowFormat format);
