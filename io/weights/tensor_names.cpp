#include "io/weights/tensor_names.hpp"

#include <array>

namespace troupe {
namespace {

using NameStarts = std::array<std::string_view, 2>;

constexpr NameStarts current_starts{"model.language_model.", "lm_head."};
constexpr NameStarts older_starts{"language_model.model.", "language_model.lm_head."};

std::string with_other_start(std::string_view tensor, const NameStarts& from, const NameStarts& to) {
  constexpr std::string_view of_adapter = "base_model.model.";
  const size_t start = tensor.starts_with(of_adapter) ? of_adapter.size() : 0;
  std::string name(tensor);
  for (size_t index = 0; index < from.size(); ++index) {
    if (tensor.substr(start).starts_with(from[index])) name.replace(start, from[index].size(), to[index]);
  }
  return name;
}

}  // namespace

std::string current_name(std::string_view tensor) {
  return with_other_start(tensor, older_starts, current_starts);
}

std::string older_name(std::string_view tensor) {
  return with_other_start(tensor, current_starts, older_starts);
}

}  // namespace troupe
