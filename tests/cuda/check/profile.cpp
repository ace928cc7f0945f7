#include "tests/cuda/check/profile.hpp"

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "kernels/update.hpp"
#include "tests/cuda/check/trace_spans.hpp"

namespace troupe::gpu_check {
namespace {

// Times are in nanoseconds.
struct Totals {
  void add(const Span& span) {
    ++calls;
    time += static_cast<double>(span.end - span.begin);
    flops += static_cast<double>(span.size.flops);
    bytes += static_cast<double>(span.size.bytes);
    enqueueing += static_cast<double>(span.enqueueing);
  }

  double calls = 0;
  double time = 0;
  double flops = 0;
  double bytes = 0;
  double enqueueing = 0;
};

// The longest first.
std::string table_of(const std::map<std::string, Totals>& named, size_t most_rows, double steps,
                     double all_time) {
  std::vector<std::pair<std::string, Totals>> rows(named.begin(), named.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.time; });
  rows.resize(std::min(rows.size(), most_rows));
  std::string text =
      fmt::format("\n{:>8}{:>7}{:>7}{:>9}{:>7}{:>9}", "ms", "share", "calls", "TFLOP/s", "GB/s", "host ms");
  for (const auto& [name, totals] : rows) {
    const auto rate = [&, time = totals.time](double amount) {
      return amount > 0 && time > 0 ? fmt::format("{:.0f}", amount / time) : "-";
    };
    text += fmt::format("\n{:>8.2f}{:>6.1f}%{:>7.0f}{:>9}{:>7}{:>9.2f}  {}", totals.time / steps / 1e6,
                        100 * totals.time / all_time, totals.calls / steps, rate(totals.flops / 1e3),
                        rate(totals.bytes), totals.enqueueing / steps / 1e6, name);
  }
  return text;
}

}  // namespace

// Each step decides on its update once, and so runs from one such kernel to the next. The self-check has a
// stream of its own.
std::string describe_profile(const std::filesystem::path& trace, int64_t skipped) {
  const std::vector<Span> spans = read_spans(trace);
  std::vector<int64_t> updates;
  for (const Span& span : spans) {
    if (span.name == kernel::PrepareUpdate::name && span.track == "optimizer") updates.push_back(span.begin);
  }
  if (std::ssize(updates) <= skipped) throw RunError("the trace has only {} steps", updates.size());
  const Range window{updates[skipped - 1], updates.back()};

  Totals all;
  std::map<std::string, Totals> by_kernel;
  std::map<std::string, Totals> by_shape;
  int64_t idle = 0;
  int64_t busy_until = window.begin;
  for (const Span& span : spans) {
    if (!window.contains(span.begin)) continue;
    for (Totals* totals : {&all, &by_kernel[span.name], &by_shape[span.name + " " + span.size.shape]})
      totals->add(span);
    idle += std::max<int64_t>(span.begin - busy_until, 0);
    busy_until = std::max(busy_until, span.end);
  }
  idle += std::max<int64_t>(window.end - busy_until, 0);

  const auto steps = static_cast<double>(std::ssize(updates) - skipped);
  const auto time = static_cast<double>(window.size());
  constexpr size_t most_shapes = 24;
  return fmt::format(
      "a step takes {:.2f} ms, of which the GPU is idle for {:.2f}; the host enqueues {:.0f} calls in "
      "{:.2f}\n"
      "By kernel:{}\nBy shape, a matmul's as m x n x k:{}",
      time / steps / 1e6, static_cast<double>(idle) / steps / 1e6, all.calls / steps,
      all.enqueueing / steps / 1e6, table_of(by_kernel, by_kernel.size(), steps, time),
      table_of(by_shape, most_shapes, steps, time));
}

}  // namespace troupe::gpu_check
