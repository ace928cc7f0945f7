// Makes a model of a checkpoint's weights, a few MiB at a time.
#pragma once

#include "io/checkpoint/manifest.hpp"
#include "io/weights/tensor_files.hpp"

namespace troupe {

// Fills each tensor that is laid out in `model` from the checkpoint's of that name, and reads it back. Throws
// InputError if the checkpoint lacks one or it does not fit, and RunError if the disk fails.
void copy_weights(const std::filesystem::path& checkpoint, const Manifest& manifest,
                  const std::filesystem::path& model);

}  // namespace troupe
