// The row formats of DPO, KTO, reward models and GRPO, and which command takes a row of another kind.
#pragma once

#include "io/data/formats/format_choice.hpp"

namespace troupe {

// A row has the first that fits.
std::vector<RowFormat> formats_for(Goal goal);

// For a row that none of those fits. Throws InputError, without file:line.
[[noreturn]] void refuse_for_goal(RowColumns& row, const DatasetRequest& request);

// In words, if the row is a pair.
std::optional<std::string_view> commands_for_pair(RowColumns& row);

bool has_prompt_column(RowColumns& row);

}  // namespace troupe
