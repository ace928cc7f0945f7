// The demo's task, rewriting dates in ISO form: its rows, its tokenizer and its untrained model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

struct DateRow {
  std::string prompt;      // "4 July 1976 = "
  std::string completion;  // "1976-07-04"
};

// No two rows have the same date, so rows that are held out cannot have been learned by heart.
std::vector<DateRow> date_rows(int64_t count);

void write_rows(const std::filesystem::path& file, const std::vector<DateRow>& rows);

// A small Llama with random weights, and a tokenizer of single characters.
void write_untrained_model(const std::filesystem::path& folder);

}  // namespace troupe
