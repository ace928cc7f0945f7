#include "job/output/completion_log.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "config/number.hpp"

namespace troupe {

File CompletionLog::open_up_to(const std::filesystem::path& path, int64_t step) {
  constexpr std::string_view opening = R"({"step":)";
  size_t kept = 0;
  std::ifstream earlier(path);
  for (std::string line; std::getline(earlier, line) && !earlier.eof() && line.starts_with(opening);) {
    const std::optional<double> own =
        parse_number(line.substr(opening.size(), line.find(',') - opening.size()));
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
