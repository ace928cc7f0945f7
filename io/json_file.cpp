#include "io/json_file.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_syntax(const fs::path& path, const Json::exception& error) {
  // The library's message opens with its own error code, in brackets.
  const std::string_view reason = error.what();
  throw InputError("{} is not valid JSON:{}", path.string(),
                   tokenizer::excerpt(reason.substr(reason.find(']') + 1), 200));
}

// Receives the parser's events. The library's own builder compares each key with all before it, and so takes
// minutes over an object with a few hundred thousand.
class OrderedBuilder {
 public:
  explicit OrderedBuilder(const fs::path& path) : path_(path) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool key(std::string& name) { return string(name); }
  bool start_array(size_t) { return open(); }
  bool start_object(size_t) { return open(); }
  bool end_array() { return add(close()); }

  // Of two equal keys, the first gives the place and the last the value.
  bool end_object() {
    Json::array_t parts = close();
    Json::object_t members;
    members.reserve(parts.size() / 2);
    std::unordered_map<std::string_view, Json*> places;
    for (size_t part = 0; part < parts.size(); part += 2) {
      const auto& name = parts[part].get_ref<const std::string&>();
      Json*& place = places[name];
      if (place == nullptr) place = &members.emplace_back(name, nullptr).second;
      *place = std::move(parts[part + 1]);
    }
    return add(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) { refuse_syntax(path_, error); }

  Json take() { return std::move(open_.front().front()); }

 private:
  bool add(Json value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    open_.emplace_back();
    return true;
  }

  Json::array_t close() {
    Json::array_t parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  const fs::path& path_;
  // The whole text, then each open list's items or object's keys and values in turn.
  std::vector<Json::array_t> open_ = std::vector<Json::array_t>(1);
};

std::string read_within(const fs::path& path, const JsonLimits& limits) {
  std::string text = read_input_file(path, limits.bytes);
  if (const std::optional<std::string> excess = json_excess(text, limits))
    throw InputError("{} {}; check that it is the right file", path.string(), *excess);
  return text;
}

template <class AnyJson>
AnyJson checked_object(const fs::path& path, AnyJson json) {
  if (!json.is_object())
    throw InputError("{} holds a JSON {}, where an object is needed", path.string(), json.type_name());
  return json;
}

}  // namespace

std::optional<std::string> json_excess(std::string_view text, const JsonLimits& limits) {
  int64_t depth = 0;
  int64_t values = 0;  // Each but the outermost follows a comma or an opening bracket.
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++at;
      continue;
    }
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --depth;
    if (opens && ++depth > limits.depth)
      return fmt::format("is nested deeper than the limit of {} levels", limits.depth);
    if ((opens || letter == ',') && ++values > limits.values)
      return fmt::format("has more than the limit of {} values", limits.values);
  }
  return std::nullopt;
}

Json parse_json_or_null(std::string_view text, const JsonLimits& limits) {
  if (json_excess(text, limits)) return {};
  const fs::path unnamed;
  OrderedBuilder builder(unnamed);
  try {
    Json::sax_parse(text, &builder);
  } catch (const InputError&) {
    return {};
  }
  return builder.take();
}

Json read_json_object(const fs::path& path, const JsonLimits& limits) {
  OrderedBuilder builder(path);
  Json::sax_parse(read_within(path, limits), &builder);
  return checked_object(path, builder.take());
}

nlohmann::json read_sorted_json_object(const fs::path& path, const JsonLimits& limits) {
  try {
    return checked_object(path, nlohmann::json::parse(read_within(path, limits)));
  } catch (const Json::exception& error) {
    refuse_syntax(path, error);
  }
}

std::string json_file_text(const Json& json) { return json.dump(2) + "\n"; }

void write_json(const fs::path& path, const Json& json) { write_file(path, json_file_text(json)); }

}  // namespace troupe
