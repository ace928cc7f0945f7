// The columns and keys with which a dataset says what is or is not to be learned. Those that troupe cannot
// honour are refused: each function throws InputError, without file:line.
#pragma once

#include <optional>

#include "io/data/formats/format_choice.hpp"

namespace troupe {

// Refuses a row with a column, beside those that its format reads, which would change what it teaches.
void check_marks(RowColumns& row, const RowFormat& format, const DatasetOptions& options);

// Whether a `label` that check_marks() lets pass would be a false one for KTO.
bool may_be_undesirable(RowColumns& row, const RowFormat& format);

// KTO's label: a truth value, 1 or 0, or a word such as yes or no.
bool read_desirability(RowColumns& row);

// A reward model's margin, if the row has one.
std::optional<double> read_margin(RowColumns& row);

// Refuses a row with an image, a sound or a video.
void check_no_media(RowColumns& row, const RowFormat& format);

// Every column that check_marks() and is_marked_held_out() look for.
std::vector<std::string> marking_columns();

// Whether a `split` column calls the row a test or validation row.
bool is_marked_held_out(RowColumns& row);

// What one key of a message says about learning that message, if anything. The error's words follow a
// message's name.
std::optional<bool> read_message_mark(const std::string& key, const Json& value);

}  // namespace troupe
