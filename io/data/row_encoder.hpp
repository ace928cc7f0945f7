// Turns each record of a dataset into checked, truncated ids and labels.
#pragma once

#include <memory>
#include <string>

#include "io/data/dataset.hpp"
#include "io/data/record_reader.hpp"

namespace troupe {

// Bad rows throw InputError with their place.
class RowEncoder {
 public:
  // The request must outlive the encoder.
  explicit RowEncoder(const DatasetRequest& request);
  ~RowEncoder();

  // The first record decides the format of all. The members below need it.
  void choose_format(const Record& first);

  // Any number of threads may encode at once.
  EncodedRow encode(const Record& record) const;

  // In words.
  std::string format() const;
  bool uses_template() const;
  bool knows_end_token() const;
  // What to change if whole rows lack an end token. Empty if that is the data's own choice.
  std::string advice_on_end_token() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
