#include "config/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "config/byte_count.hpp"
#include "config/declarations.hpp"
#include "config/number.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// Reads one given value into the type of its field.
class ValueReader {
 public:
  ValueReader(const Declaration& declaration, const GivenValue& given)
      : declaration_(declaration), given_(given) {}

  void read(bool& field) const {
    std::string word = given_.text;
    for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    field = word == "true" || word == "yes" || word == "1";
    if (!field && word != "false" && word != "no" && word != "0") refuse("true or false");
  }

  void read(double& field) const { field = number("a number"); }

  void read(int64_t& field) const {
    const double value = number("a whole number");
    if (value != std::floor(value)) refuse("a whole number");
    field = static_cast<int64_t>(value);
  }

  void read(std::string& field) const {
    const std::vector<std::string_view>& choices = declaration_.choices;
    if (!choices.empty() && std::find(choices.begin(), choices.end(), given_.text) == choices.end()) {
      refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
    }
    if (given_.text.empty() && !declaration_.default_text().empty()) refuse("a value");
    field = given_.text;
  }

  void read(std::vector<std::string>& field) const {
    std::istringstream items(given_.text);
    for (std::string item; std::getline(items, item, ',');) field.push_back(item);
  }

  template <class T>
  void read(std::optional<T>& field) const {
    read(field.emplace());
  }

 private:
  double number(std::string_view kind) const {
    const std::optional<double> value = parse_number(given_.text);
    if (!value) refuse(kind);
    const Declaration::Bounds& bounds = declaration_.bounds;
    if (*value < bounds.low || (bounds.low_open && *value == bounds.low)) {
      refuse(fmt::format("{} {} {}", kind, bounds.low_open ? "above" : "no less than", bounds.low));
    }
    if (*value > bounds.high || (bounds.high_open && *value == bounds.high)) {
      refuse(fmt::format("{} {} {}", kind, bounds.high_open ? "below" : "no more than", bounds.high));
    }
    return *value;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw InputError("{} is '{}' (from {}); it takes {}", declaration_.name, given_.text, given_.origin,
                     wanted);
  }

  const Declaration& declaration_;
  const GivenValue& given_;
};

void check_evaluation(const Settings& settings) {
  const bool has_file = !settings.eval_dataset_name.empty();
  if (has_file && settings.eval_split > 0) {
    throw InputError("eval_dataset_name and eval_split both give held-out rows; drop one of them");
  }
  const bool wanted =
      settings.eval_strategy != "no" && (!settings.eval_strategy.empty() || settings.eval_steps);
  if ((wanted || settings.eval_on_start.value_or(false)) && !has_file && settings.eval_split == 0) {
    throw InputError(
        "eval_strategy, eval_steps and eval_on_start need held-out rows; give eval_dataset_name or "
        "eval_split");
  }
}

}  // namespace

double Settings::initial_loss_scale() const {
  if (!fp16) return 1;
  return loss_scale > 0 ? loss_scale : std::ldexp(1.0, static_cast<int>(initial_scale_power));
}

Settings parse_settings(const GivenSettings& given) {
  Settings settings;
  for (const auto& [name, value] : given) {
    const Declaration& declaration = declaration_of(name, value.origin);
    const ValueReader reader(declaration, value);
    std::visit([&](auto member) { reader.read(settings.*member); }, declaration.field);
  }
  if (settings.model_name_or_path.empty()) {
    throw InputError("model_name_or_path is missing; give a Hugging Face model folder or a name on the hub");
  }
  // transformers takes a truth value here too.
  std::string& resume = settings.resume_from_checkpoint;
  if (resume == "true" || resume == "True") resume = "latest";
  if (resume == "false" || resume == "False") resume.clear();
  if (!settings.device_memory.empty()) parse_bytes("device_memory", settings.device_memory);
  if (settings.bf16 && settings.fp16)
    throw InputError("bf16 and fp16 are both set; keep one, and prefer bf16 where the device has it");
  check_evaluation(settings);
  return settings;
}

}  // namespace troupe
