#include "comm/link_check.hpp"

#include <fmt/format.h>

#include <future>
#include <map>
#include <numeric>

#include "comm/large_groups.hpp"

namespace troupe {
namespace {

constexpr int64_t smallest = 16;
constexpr int64_t most_elements = 1 << 24;  // Of all members together.
constexpr float poison = -7777;

// Never zero, different for every rank, and small enough that sums are exact in any order.
float pattern(int64_t rank, int64_t element) { return static_cast<float>(1 + rank + element % 251); }

class Tester {
 public:
  Tester(Group& group, const GroupSpec& spec, Device& device, Stream& stream, int64_t largest)
      : group_(group),
        spec_(spec),
        stream_(stream),
        largest_(largest),
        host_(device.allocate(Memory::host, DType::f32, spec.size() * largest, "the link test")),
        input_(device.allocate(Memory::device, DType::f32, spec.size() * largest, "the link test")),
        output_(device.allocate(Memory::device, DType::f32, spec.size() * largest, "the link test")) {}

  // Gathering comes first, since it can tell whose bytes are wrong. Even and uneven parts take different
  // paths.
  void run() {
    for (const int64_t total :
         {spec_.size() * smallest, spec_.size() * smallest - 1, spec_.size() * largest_}) {
      const Partition parts{total, spec_.size()};
      const View input = input_.view().elements({0, total});
      const View output = output_.view().elements({0, total});
      const Range own = parts[spec_.index];
      exchange(Collective::all_gather(input.elements(own), output, parts), output);
      for (int64_t member = 0; member < spec_.size(); ++member) expect(parts[member], member);
      exchange(Collective::reduce_scatter(input, output.elements(own), parts), output);
      expect(own, std::nullopt);
      exchange(Collective::all_reduce(input), input);
      expect({0, total}, std::nullopt);
      exchange(Collective::broadcast(input), input);
      expect({0, total}, 0);
    }
  }

  void run_all_to_all() {
    for (const int64_t piece : {smallest, largest_}) {
      const Range all{0, spec_.size() * piece};
      const View output = output_.view().elements(all);
      exchange(
          Collective::all_to_all(input_.view().elements(all), output, std::vector<int64_t>(spec_.size(), 1),
                                 std::vector<int64_t>(spec_.size(), piece)),
          output);
      for (int64_t member = 0; member < spec_.size(); ++member)
        expect(Range{member, member + 1}.scaled(piece), member, (spec_.index - member) * piece);
    }
  }

 private:
  // Leaves `result` in the host buffer.
  void exchange(const Collective& call, View result) {
    kind_ = call.kind;
    const View host = host_.view().elements({0, result.size()});
    const auto upload = [&](const Buffer& to, auto value_at) {
      for (int64_t i = 0; i < host.size(); ++i) host.as<float>()[i] = value_at(i);
      stream_.copy(host, to.view().elements({0, host.size()}));
      stream_.synchronize();
    };
    upload(input_, [&](int64_t i) { return pattern(spec_.members[spec_.index], i); });
    upload(output_, [](int64_t) { return poison; });
    group_.enqueue(stream_, call);
    stream_.copy(result, host);
    stream_.synchronize();
  }

  // The values of one member, or the sum of all members'. They lay `shift` further on at their source.
  void expect(Range range, std::optional<int64_t> member, int64_t shift = 0) const {
    const auto sum_of_ranks = static_cast<float>(std::reduce(spec_.members.begin(), spec_.members.end()));
    for (int64_t i = range.begin; i < range.end; ++i) {
      const float expected = member ? pattern(spec_.members[*member], i + shift)
                                    : sum_of_ranks + static_cast<float>(spec_.size()) * pattern(0, i + shift);
      const float got = host_.view().as<float>()[i];
      if (got == expected) continue;
      const std::string source = member ? fmt::format("rank {}", spec_.members[*member]) : "its peers";
      throw RunError("rank {} got wrong bytes from {} in a test {}: {} instead of {}",
                     spec_.members[spec_.index], source, name_of(kind_), got, expected);
    }
  }

  Group& group_;
  const GroupSpec& spec_;
  Stream& stream_;
  const int64_t largest_;
  const Buffer host_;
  const Buffer input_;
  const Buffer output_;
  Collective::Kind kind_{};
};

// The same on every member.
int64_t bytes_in_all(const Collective& call) {
  if (call.kind != Collective::Kind::all_to_all) return call.whole.bytes();
  const int64_t last = std::ssize(call.senders) - 1;
  return run_of(call.senders, last).end * run_of(call.receivers, last).end * size_of(call.whole.dtype);
}

// `test` gets a thread of its own, since even enqueuing can hang.
void run_within(std::chrono::milliseconds deadline, Group& group, const GroupSpec& spec,
                const std::function<void()>& test) {
  std::future<void> done = std::async(std::launch::async, test);
  std::string fault;
  if (done.wait_for(deadline) == std::future_status::timeout) {
    fault = fmt::format("a test collective hung for {:g} s", std::chrono::duration<double>(deadline).count());
    group.abort();
  }
  try {
    done.get();
  } catch (const RunError& error) {
    if (fault.empty()) fault = error.what();
    group.abort();
  }
  if (!fault.empty())
    throw LinkError("in the {} group of ranks {}, {}", spec.name, name_ranks(spec.members), fault);
}

}  // namespace

void check_links(Group& group, const GroupSpec& spec, Device& device, Stream& stream,
                 const LinkCheck& check) {
  Tester tester(group, spec, device, stream,
                std::max(std::min(check.largest, most_elements / spec.size()), smallest));
  run_within(check.deadline, group, spec, [&] {
    tester.run();
    if (check.all_to_all) tester.run_all_to_all();
  });

  std::map<Collective::Kind, Collective> largest;
  for (const Collective& call : check.planned) {
    Collective& kept = largest.try_emplace(call.kind, call).first->second;
    if (bytes_in_all(call) > bytes_in_all(kept)) kept = call;
  }
  for (auto& entry : largest) {
    Collective& call = entry.second;
    const Buffer whole =
        device.allocate(Memory::device, call.whole.dtype, call.whole.size(), "the link test");
    const Buffer part = device.allocate(Memory::device, call.whole.dtype, call.part.size(), "the link test");
    call.whole = whole.view();
    call.part = part.view();
    // A slow network must not pass for a hung one.
    constexpr int64_t slowest_bytes_per_millisecond = 10'000;
    const std::chrono::milliseconds transfer(bytes_in_all(call) / slowest_bytes_per_millisecond);
    run_within(check.deadline + transfer, group, spec, [&] {
      group.enqueue(stream, call);
      stream.synchronize();
    });
  }
}

}  // namespace troupe
