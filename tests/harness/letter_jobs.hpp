// Jobs of DPO, KTO, reward modelling and GRPO on any tiny model, whose rows are random letters.
#pragma once

#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

// It has 28 ids: the end of a text, which is 0, the small letters and the space.
void write_letter_tokenizer(const std::filesystem::path& model);

// Rows of the objective's kind. Prompts have 1 to 21 letters, and a later `first` gives other rows.
std::string letter_rows(const std::string& objective, int64_t count, int64_t first = 0);

// On a copy of a fixture's model, with 7 rows. GRPO's generations are one prompt's 7 completions.
Flags letter_job(const Scratch& scratch, const std::string& model, const std::string& objective);

}  // namespace troupe::test
