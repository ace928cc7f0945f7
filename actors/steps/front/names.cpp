#include "actors/steps/front/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/text_encoding.hpp"

namespace troupe::steps::front {
namespace {

constexpr size_t session_digits = 32;
constexpr std::string_view model_infix = ":train:";
constexpr std::string_view path_scheme = "tinker://";

std::string as_json_string(std::string_view text, nlohmann::json::error_handler_t for_bad_bytes) {
  return nlohmann::json(text).dump(-1, ' ', false, for_bad_bytes);
}

bool is_utf8(std::string_view text) {
  using Handler = nlohmann::json::error_handler_t;
  return as_json_string(text, Handler::replace) == as_json_string(text, Handler::ignore);
}

}  // namespace

std::string new_session_id() { return random_token(session_digits / 2); }

int64_t random_seed() { return static_cast<int64_t>(std::stoull(random_token(8), nullptr, 16) >> 2); }

std::string model_id(const std::string& session, int64_t number) {
  return fmt::format("{}{}{}", session, model_infix, number);
}

std::string sampler_id(const std::string& session, int64_t number) {
  return fmt::format("{}:sample:{}", session, number);
}

std::string future_id(const std::string& source, int64_t number) {
  return fmt::format("{}:{}", source, number);
}

std::string session_of(std::string_view id) { return std::string(id.substr(0, id.find(':'))); }

bool is_model_id(std::string_view text) {
  constexpr size_t start = session_digits + model_infix.size();
  constexpr size_t most_digits = 19;
  return text.size() > start && text.size() <= start + most_digits &&
         text.find_first_not_of("0123456789abcdef") == session_digits &&
         text.substr(session_digits).starts_with(model_infix) &&
         text.find_first_not_of("0123456789", start) == std::string_view::npos;
}

std::string shown(std::string_view text) {
  constexpr size_t most_bytes = 256;
  const std::string_view start = text.substr(0, start_of_character(text, most_bytes));
  return as_json_string(start, nlohmann::json::error_handler_t::replace) + (start == text ? "" : "...");
}

const char* name_of(SaveKind kind) {
  if (kind == SaveKind::weights) return "weights";
  return kind == SaveKind::sampler_weights ? "sampler_weights" : "external_weights";
}

void check_save_name(const std::string& name, const Limits& limits) {
  if (name.empty() || std::ssize(name) > limits.name_bytes) {
    throw InputError("the save's name has {} bytes; give one of 1 to {}", name.size(), limits.name_bytes);
  }
  const auto is_banned = [](unsigned char c) { return c < 0x20 || c == 0x7f || c == '/' || c == '\\'; };
  if (name.front() == '.' || std::ranges::any_of(name, is_banned) || !is_utf8(name)) {
    throw InputError(
        "a save cannot have the name {}; give UTF-8 text without slashes, backslashes, control characters or "
        "a dot at its start",
        shown(name));
  }
}

SavePath SavePath::parse(const std::string& text, const Limits& limits) {
  if (text.starts_with(path_scheme)) {
    const std::string_view rest = std::string_view(text).substr(path_scheme.size());
    const std::string model(rest.substr(0, rest.find('/')));
    for (const SaveKind kind : {SaveKind::weights, SaveKind::sampler_weights, SaveKind::external_weights}) {
      SavePath path{model, kind, ""};
      if (!is_model_id(model) || !text.starts_with(path.text())) continue;
      path.name = text.substr(path.text().size());
      check_save_name(path.name, limits);
      return path;
    }
  }
  throw InputError(
      "the path {} is not that of a save of this service; give the tinker://MODEL/KIND/NAME that a save "
      "returned",
      shown(text));
}

std::string SavePath::text() const {
  return fmt::format("{}{}/{}/{}", path_scheme, model, name_of(kind), name);
}

}  // namespace troupe::steps::front
