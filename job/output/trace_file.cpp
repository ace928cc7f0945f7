#include "job/output/trace_file.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

// Above every process id, since a thread with the id of a process is taken for its main thread.
constexpr size_t first_track = 10000;

constexpr std::string_view opening =
    R"({"displayTimeUnit":"ms","traceEvents":[{"ph":"M","name":"process_sort_index","pid":1,"args":{"sort_index":0}})";

std::string arguments_of(const Span& span) {
  if (span.size.shape.empty() && span.enqueueing == 0) return "";
  return fmt::format(R"(,"args":{{"shape":"{}","flops":{},"bytes":{},"host_us":{:.3f}}})", span.size.shape,
                     span.size.flops, span.size.bytes, static_cast<double>(span.enqueueing) / 1e3);
}

File open_trace(const std::filesystem::path& path) {
  if (is_present(path)) {
    if (!is_file(path)) throw InputError("trace {} is not a plain file; name one", path.string());
    const File earlier(path, File::Mode::read);
    std::string start(std::min(earlier.size(), std::ssize(opening)), '\0');
    earlier.read(0, start.data(), std::ssize(start));
    if (!opening.starts_with(start))
      throw InputError("trace {} would overwrite a file that is not a trace; choose another name",
                       path.string());
  }
  return {path, File::Mode::replace};
}

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path) : file_(open_trace(path)), origin_(Span::now()) {
  append(std::string(opening));
}

// Track and span names and shapes are our own text, so they need no escaping. Perfetto reserves id 0.
void TraceFile::add(int64_t rank, const std::vector<Span>& spans) {
  std::string text;
  const auto event = [&](std::string_view phase, size_t track, const std::string& rest) {
    text += fmt::format(",\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},{}}}", phase, rank + 1, track, rest);
  };
  for (const Span& span : spans) {
    const auto [track, is_new] = tracks_.try_emplace({rank, span.track}, tracks_.size() + first_track);
    if (is_new) {
      event("M", track->second, fmt::format(R"("name":"process_name","args":{{"name":"rank {}"}})", rank));
      event("M", track->second, fmt::format(R"("name":"thread_name","args":{{"name":"{}"}})", span.track));
    }
    event("X", track->second,
          fmt::format(R"("name":"{}","ts":{:.3f},"dur":{:.3f}{})", span.name,
                      static_cast<double>(span.begin - origin_) / 1e3,
                      static_cast<double>(span.end - span.begin) / 1e3, arguments_of(span)));
  }
  append(std::move(text));
}

void TraceFile::append(std::string text) {
  const int64_t start = end_;
  end_ += std::ssize(text);
  text += "\n]}\n";
  file_.write(start, text.data(), std::ssize(text));
}

}  // namespace troupe
