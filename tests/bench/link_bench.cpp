// Runs jobs whose links are delayed, and reads from rank 0's trace how much of their traffic overlaps other
// work.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/cpu/cpu_stream.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

using std::chrono::milliseconds;
using Spans = std::vector<Span>;

constexpr int64_t steps = 4;

// Each collective on a data or custom group first waits for `delay` of its size.
Spans trace_of(const Flags& job, Meddling meddling,
               const std::function<milliseconds(const Collective&)>& delay) {
  Trace trace;
  meddling.trace = &trace;
  meddling.enqueue = [&](int64_t, GroupKind kind, Group& group, Stream& stream, const Collective& call) {
    if (kind == GroupKind::data || kind == GroupKind::custom)
      CpuStream::from(stream).enqueue("delay", [time = delay(call)] { std::this_thread::sleep_for(time); });
    group.enqueue(stream, call);
  };
  train(job | Flags{{"num_processes", "2"}, {"max_steps", std::to_string(steps)}}, meddling);

  // What comes before the first delay is the link test and the loading.
  Spans spans = trace.take();
  std::ranges::sort(spans, {}, &Span::begin);
  spans.erase(spans.begin(), std::ranges::find(spans, "delay", &Span::name));
  return spans;
}

// The time in which all of these tracks were at work.
double milliseconds_in(const Spans& spans, const std::vector<std::string>& tracks) {
  std::vector<std::pair<int64_t, int>> edges;
  for (const Span& span : spans) {
    if (std::ranges::count(tracks, span.track) > 0)
      edges.insert(edges.end(), {{span.begin, 1}, {span.end, -1}});
  }
  std::ranges::sort(edges);
  int64_t total = 0;
  int64_t at_work = 0;
  for (size_t index = 0; index < edges.size(); ++index) {
    if (at_work == std::ssize(tracks)) total += edges[index].first - edges[index - 1].first;
    at_work += edges[index].second;
  }
  return static_cast<double>(total) / 1e6 / steps;
}

void measure_zero(int64_t layers) {
  constexpr milliseconds delay{10};
  const Scratch scratch;
  const Json config{{"hidden_size", 256},          {"intermediate_size", 704},
                    {"num_attention_heads", 8},    {"num_hidden_layers", layers},
                    {"tie_word_embeddings", true}, {"initializer_range", 0.02}};
  const Flags job = random_job(scratch, config, std::vector<int64_t>(8 * steps, 256));
  for (const char* stage : {"2", "3"}) {
    const Spans spans = trace_of(job | Flags{{"zero_stage", stage}, {"per_device_train_batch_size", "4"}}, {},
                                 [&](const Collective&) { return delay; });
    const double traffic = milliseconds_in(spans, {"data group"});
    fmt::print(
        "ZeRO-{}, {} layers, {} ms a call: {:.0f} ms of traffic in a step, {:.0f}% of it behind compute\n",
        stage, layers, delay.count(), traffic,
        100 * milliseconds_in(spans, {"data group", "compute"}) / traffic);
  }
}

// Its calls have as many elements as they are to take milliseconds.
class TwoGroups final : public Hook {
 public:
  std::vector<HookCall> plan(const HookSetup& setup) override {
    buffer_ = setup.device.allocate(Memory::device, DType::f32, 100, "the benchmark");
    return {{"quick", {0, 1}, Collective::all_reduce(buffer_.view().elements({0, 40}))},
            {"slow", {0, 1}, Collective::all_reduce(buffer_.view().elements({40, 100}))}};
  }
  void after_step(const HookStep& /*step*/) override {}

 private:
  Buffer buffer_;
};

void measure_groups() {
  std::array<TwoGroups, 2> hooks;
  const Spans spans = trace_of(
      fixture_job("llama"), {.hooks = [&](int64_t rank) { return std::vector<Hook*>{&hooks[rank]}; }},
      [](const Collective& call) { return milliseconds(call.whole.size() <= 60 ? call.whole.size() : 0); });
  const double quick = milliseconds_in(spans, {"quick group"});
  const double slow = milliseconds_in(spans, {"slow group"});
  fmt::print("Two groups of the same ranks take {:.1f} and {:.1f} ms in a step, and {:.1f} ms together\n",
             quick, slow, quick + slow - milliseconds_in(spans, {"quick group", "slow group"}));
}

}  // namespace
}  // namespace troupe::test

int main() try {
  for (const int64_t layers : {4, 30}) troupe::test::measure_zero(layers);
  troupe::test::measure_groups();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
