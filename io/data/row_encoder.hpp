// Turns a record into ids and labels as TRL's SFTTrainer does, and checks their ranges.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/dataset.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {

struct EncodedRow {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // One for each id, unshifted.
  bool truncated = false;
  bool seam_merged = false;  // The prompt's own tokens are not how the joined text begins.
};

// Any number of threads may encode at once. Bad rows throw InputError, to which the caller adds the place.
class RowEncoder {
 public:
  // The first record decides the format of all. The request must outlive the encoder.
  RowEncoder(const DatasetRequest& request, std::string_view first_record);

  EncodedRow encode(std::string_view record) const;

 private:
  enum class Format { text, prompt_completion, input_ids };

  Format format_of(const nlohmann::json& row) const;
  EncodedRow encode_text(const nlohmann::json& row) const;
  EncodedRow encode_prompt_completion(const nlohmann::json& row) const;
  EncodedRow encode_input_ids(const nlohmann::json& row) const;
  std::string with_eos(const std::string& text) const;
  std::vector<int32_t> tokenize(std::string_view text) const;

  const DatasetRequest& request_;
  Format format_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace troupe
