#include "api/dashboard/completions.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text_encoding.hpp"

namespace troupe::dashboard {
namespace {

constexpr size_t shown_completions = 8;
constexpr size_t shown_rewards = 16;
constexpr int64_t most_tail_bytes = 2 << 20;
constexpr size_t most_shown_bytes = 4000;
constexpr size_t most_reward_name_bytes = 100;

// Unlike Json, it never copies a value while it parses, so no nesting can exhaust the stack.
using Line = nlohmann::json;

// Whole lines only. A link could lead out of the job's folder, and a pipe would block.
std::string tail_of(const std::filesystem::path& path) {
  if (std::error_code absent; !is_regular_file(symlink_status(path, absent))) return "";
  const File file(path, File::Mode::read);
  const int64_t size = file.size();
  std::string text(std::min(size, most_tail_bytes), '\0');
  file.read(size - std::ssize(text), text.data(), std::ssize(text));
  text.erase(text.rfind('\n') + 1);
  if (size > most_tail_bytes) text.erase(0, text.find('\n') + 1);
  return text;
}

const Line& member_of(const Line& object, const char* key) {
  static const Line nothing;
  return object.contains(key) ? object.at(key) : nothing;
}

Json number_or_nil(const Line& value) { return value.is_number() ? Json(value) : Json(); }

std::string string_or_empty(const Line& value) { return value.is_string() ? value.get<std::string>() : ""; }

// A conversation gets a line for each turn.
std::string plain_text_of(const Line& value) {
  if (!value.is_array()) return string_or_empty(value);
  std::string text;
  for (const Line& turn : value) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "\n", string_or_empty(member_of(turn, "role")),
                        string_or_empty(member_of(turn, "content")));
  }
  return text;
}

// The question is at the end of a prompt, and the answer often at the end of a completion.
std::string without_middle(const std::string& text, size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  return text.substr(0, start_of_character(text, most_bytes / 2)) + " […] " +
         text.substr(start_of_character(text, text.size() - most_bytes / 2));
}

Json completion_in(const Line& line) {
  Json rewards = Json::object();
  if (const Line& named = member_of(line, "rewards"); named.is_object()) {
    for (auto reward = named.begin(); reward != named.end() && rewards.size() < shown_rewards; ++reward)
      rewards[without_middle(reward.key(), most_reward_name_bytes)] = number_or_nil(*reward);
  }
  Json completion{{"rewards", std::move(rewards)}};
  for (const char* key : {"step", "reward", "advantage"})
    completion[key] = number_or_nil(member_of(line, key));
  for (const char* key : {"prompt", "completion"})
    completion[key] = without_middle(plain_text_of(member_of(line, key)), most_shown_bytes);
  return completion;
}

}  // namespace

Json latest_completions(const std::filesystem::path& output_dir) {
  std::string tail;
  try {
    tail = tail_of(output_dir / "completions.jsonl");
  } catch (const std::runtime_error&) {
    // A job that resumes cuts the file short. The page asks again soon.
    return Json::array();
  }
  Json::array_t completions;
  for (size_t lines = 0; lines < shown_completions && !tail.empty(); ++lines) {
    tail.pop_back();
    const size_t start = tail.rfind('\n') + 1;
    const Line line = Line::parse(std::string_view(tail).substr(start), nullptr, false);
    if (line.contains("completion")) completions.push_back(completion_in(line));
    tail.erase(start);
  }
  std::ranges::reverse(completions);
  return completions;
}

}  // namespace troupe::dashboard
