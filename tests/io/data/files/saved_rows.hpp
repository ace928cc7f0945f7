// Data files written on the spot, and the rows that the reader finds in them.
#pragma once

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/data/files/data_files.hpp"
#include "io/data/files/record_reader.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

inline std::string gzipped(std::string bytes) {
  z_stream stream{};
  TROUPE_ASSERT(deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string packed(deflateBound(&stream, bytes.size()) + 64, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  TROUPE_ASSERT(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

class SavedRows : public testing::Test {
 protected:
  using Places = std::vector<std::string>;

  // A row that is not valid JSON is left as its text.
  nlohmann::json read(std::string_view name, std::string_view bytes,
                      const std::vector<std::string>& names = {}) {
    RecordReader reader(find_data_files(scratch_.write(name, bytes), {Split::all}).taken, {names});
    nlohmann::json rows = nlohmann::json::array();
    places_.clear();
    bool seemed_done = false;
    for (int64_t done = 0; const std::optional<Record> record = reader.next(); done = reader.bytes_done()) {
      const nlohmann::json row = nlohmann::json::parse(record->json, nullptr, false);
      rows.push_back(row.is_discarded() ? nlohmann::json(record->json) : row);
      places_.push_back(record->place().substr(record->file->string().size() + 1));
      EXPECT_GE(reader.bytes_done(), done);
      EXPECT_FALSE(seemed_done);
      seemed_done = reader.bytes_done() == reader.bytes_total();
    }
    EXPECT_EQ(reader.bytes_done(), reader.bytes_total());
    return rows;
  }

  testing::AssertionResult is_refused(std::string_view name, std::string_view bytes,
                                      std::initializer_list<std::string_view> parts) {
    return refuses([&] { read(name, bytes); }, parts);
  }

  Scratch scratch_;
  Places places_;
};

}  // namespace troupe::test
