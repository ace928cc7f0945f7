#include "tests/cuda/check/overlap.hpp"

#include <map>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "tests/cuda/check/trace_spans.hpp"

namespace troupe::gpu_check {
namespace {

// Its spans are disjoint.
using Track = std::vector<Span>;

// In milliseconds.
double shared_time(const Track& first, const Track& second) {
  int64_t total = 0;
  for (const Span& a : first) {
    for (const Span& b : second) total += Range{a.begin, a.end}.within({b.begin, b.end}).size();
  }
  return static_cast<double>(total) / 1e6;
}

}  // namespace

std::string describe_overlap(const std::filesystem::path& trace, const std::vector<std::string>& groups) {
  std::map<std::string, Track> tracks;
  for (const Span& span : read_spans(trace)) tracks[span.track].push_back(span);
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
