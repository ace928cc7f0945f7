// Cuts coded weights into the rows that kernels multiply by, as kernels/packed.hpp lays them out.
#pragma once

#include "io/weights/coded_weights.hpp"
#include "kernels/packed.hpp"

namespace troupe {

// Whether the codes mean to the format's kernels what they mean in their file.
bool has_books_of(const CodedWeights& coded, kernel::Codes codes, bool nested);

// Writes all of the row's bytes, for the format's columns from the weight `first` on.
void pack_row(const CodedWeights& coded, int64_t first, const kernel::PackedFormat& format, uint8_t* row);

}  // namespace troupe
