// Makes a model of a checkpoint's weights, a few MiB at a time.
#pragma once

#include "io/checkpoint/manifest.hpp"
#include "io/weights/tensor_files.hpp"

namespace troupe {

// Writes each of the checkpoint's tensors into those laid out in `model`, and reads it back. The model's
// other tensors stay as they are. Throws InputError if one has no place or does not fit, and RunError if the
// disk fails.
void copy_weights(const std::filesystem::path& checkpoint, const Manifest& manifest,
                  const std::filesystem::path& model);

}  // namespace troupe
