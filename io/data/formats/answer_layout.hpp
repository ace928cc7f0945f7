// Cuts the sides of a row to length and divides each into prompt and answer, as Dataset's comment has it.
#pragma once

#include "io/data/formats/row_formats.hpp"

namespace troupe {

// Keeps the last max_prompt_length of the side's first `prompt` tokens. Returns how many remain. The labels
// are left to the caller.
int64_t cut_prompt(EncodedRow& side, int64_t prompt, const DatasetOptions& options);

// For DPO and KTO. Each side comes with no labels on its prompt. If a side is left without an answer, the row
// has no target.
void lay_out_answers(EncodedRow& row, const RowContext& context);

// For a reward model. A pair that is too long is left out, since its end decides its score.
void lay_out_scored_pair(EncodedRow& pair, std::optional<double> margin, const RowContext& context);

}  // namespace troupe
