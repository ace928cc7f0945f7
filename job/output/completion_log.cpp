#include "job/output/completion_log.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "config/number.hpp"
#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view line_opening = R"({"step":)";

}  // namespace

void CompletionLog::check_place(const fs::path& folder, const std::vector<DataSource>& sources) {
  const fs::path path = folder / file_name;
  if (!is_present(path)) return;
  std::string start(line_opening.size(), '\0');
  if (is_file(path)) start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
  bool is_read = false;
  for (const DataSource& source : sources)
    is_read |=
        std::ranges::any_of(source.files, [&](const fs::path& file) { return fs::equivalent(file, path); });
  if (is_read || !line_opening.starts_with(start)) {
    throw InputError("log_completions would write {}, which is {}; move it, or choose another output_dir",
                     path.string(), is_read ? "among the job's data" : "no log of completions");
  }
}

std::optional<fs::path> CompletionLog::set_aside(const fs::path& folder) {
  if (!is_present(folder / file_name) || fs::is_empty(folder / file_name)) return std::nullopt;
  for (int number = 2;; ++number) {
    fs::path other = folder / fmt::format("completions-{}.jsonl", number);
    if (is_present(other)) continue;
    fs::rename(folder / file_name, other);
    return other;
  }
}

File CompletionLog::open_up_to(const std::filesystem::path& path, int64_t step) {
  size_t kept = 0;
  std::ifstream earlier(path);
  for (std::string line; std::getline(earlier, line) && !earlier.eof() && line.starts_with(line_opening);) {
    const std::optional<double> own =
        parse_number(line.substr(line_opening.size(), line.find(',') - line_opening.size()));
    if (!own || *own > static_cast<double>(step)) break;
    kept += line.size() + 1;
  }
  // A link is replaced, and not followed.
  if (kept == 0 || std::filesystem::is_symlink(path)) {
    std::filesystem::remove(path);
    write_file(path, "");
  } else {
    std::filesystem::resize_file(path, kept);
  }
  return {path, File::Mode::update};
}

CompletionLog::CompletionLog(const std::filesystem::path& folder, int64_t steps_done)
    : file_(open_up_to(folder / file_name, steps_done)) {}

void CompletionLog::append(const std::vector<Json>& lines) {
  std::string text;
  for (const Json& line : lines)
    text.append(line.dump(-1, ' ', false, Json::error_handler_t::replace)) += '\n';
  file_.write(file_.size(), text.data(), std::ssize(text));
}

}  // namespace troupe
