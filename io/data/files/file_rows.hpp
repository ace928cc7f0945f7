// The rows of one data file, in whichever format it has.
#pragma once

#include <memory>

#include "io/data/files/record_reader.hpp"
#include "io/data/files/text_source.hpp"

namespace troupe {

class FileRows {
 public:
  virtual ~FileRows() = default;

  // Leaves Record::file to the caller. Throws InputError.
  virtual std::optional<Record> next() = 0;
};

// Chooses the format by the file's name and the start of its text. Throws InputError if there is none.
std::unique_ptr<FileRows> open_rows(const std::filesystem::path& path, TextSource& text,
                                    const ReadingOptions& options);

}  // namespace troupe
