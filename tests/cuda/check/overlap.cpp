#include "tests/cuda/check/overlap.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe::gpu_check {
namespace {

// In milliseconds. Those of one track are disjoint.
struct Interval {
  double begin;
  double end;
};
using Track = std::vector<Interval>;

// A track is named before its first span. Rank 0 is process 1.
std::map<std::string, Track> tracks_of_first_rank(const std::filesystem::path& trace) {
  const Json json = read_json_object(trace);
  std::map<int64_t, std::string> names;
  std::map<std::string, Track> tracks;
  for (const Json& event : json.at("traceEvents")) {
    if (event.at("pid") != 1) continue;
    if (event.at("name") == "thread_name")
      names[event.at("tid").get<int64_t>()] = event.at("args").at("name");
    if (event.at("ph") != "X") continue;
    const double begin = event.at("ts").get<double>() / 1e3;
    tracks[names.at(event.at("tid").get<int64_t>())].push_back(
        {begin, begin + event.at("dur").get<double>() / 1e3});
  }
  return tracks;
}

double shared_time(const Track& first, const Track& second) {
  double total = 0;
  for (const Interval& a : first) {
    for (const Interval& b : second)
      total += std::max(0.0, std::min(a.end, b.end) - std::max(a.begin, b.begin));
  }
  return total;
}

}  // namespace

std::string describe_overlap(const std::filesystem::path& trace, const std::vector<std::string>& groups) {
  std::map<std::string, Track> tracks = tracks_of_first_rank(trace);
  std::string text;
  for (const std::string& group : groups) {
    const Track& own = tracks[group];
    if (own.empty()) throw RunError("the trace shows no work of the {}", group);
    double beside_groups = 0;
    for (const std::string& other : groups)
      beside_groups += other == group ? 0 : shared_time(own, tracks[other]);
    text += fmt::format("\n{}: busy for {:.1f} ms, {:.1f} beside compute and {:.1f} beside other groups",
                        group, shared_time(own, own), shared_time(own, tracks["compute"]), beside_groups);
  }
  return text;
}

}  // namespace troupe::gpu_check
