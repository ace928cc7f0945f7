#include "tests/cuda/check/trace_spans.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "io/json_file.hpp"

namespace troupe::gpu_check {

// A track is named before its first span. Rank 0 is process 1.
std::vector<Span> read_spans(const std::filesystem::path& trace) {
  const Json json = Json::parse(std::ifstream(trace));
  const auto nanoseconds = [](double microseconds) { return std::llround(microseconds * 1e3); };
  std::map<int64_t, std::string> tracks;
  std::vector<Span> spans;
  for (const Json& event : json.at("traceEvents")) {
    if (event.at("pid") != 1) continue;
    const Json arguments = event.value("args", Json::object());
    if (event.at("name") == "thread_name") tracks[event.at("tid")] = arguments.at("name");
    if (event.at("ph") != "X") continue;
    const int64_t begin = nanoseconds(event.at("ts"));
    spans.push_back({tracks.at(event.at("tid")),
                     event.at("name"),
                     begin,
                     begin + nanoseconds(event.at("dur")),
                     {arguments.value("shape", ""), arguments.value("flops", int64_t{0}),
                      arguments.value("bytes", int64_t{0})},
                     nanoseconds(arguments.value("host_us", 0.0))});
  }
  std::ranges::stable_sort(spans, {}, &Span::begin);
  return spans;
}

}  // namespace troupe::gpu_check
