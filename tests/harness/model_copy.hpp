// Copies of the tiny models, with changes.
#pragma once

#include <functional>

#include "io/json_file.hpp"
#include "tests/harness/tensors.hpp"

namespace troupe::test {

// Gets each tensor, and may change its values or its name. An empty name leaves the tensor out.
using TensorEdit = std::function<void(std::string& name, std::vector<float>& values)>;

// Copies a fixture's model or adapter, such as "bert" or "bert/adapter", to a new folder, which it returns.
std::filesystem::path copy_model(const std::string& model, const std::filesystem::path& folder,
                                 const Json& config_changes, const TensorEdit& edit = {});

}  // namespace troupe::test
