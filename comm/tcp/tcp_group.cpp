#include "comm/tcp/tcp_group.hpp"

#include <array>
#include <cstring>

#include "comm/tcp/tcp_links.hpp"
#include "core/cpu/cpu_stream.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// What one peer sends in a round of a sum. It bounds the scratch memory, and stays in cache until it is
// added.
constexpr int64_t round_bytes = 1 << 20;

// Up to this size an all-reduce sends everything to everyone, to take one round instead of two.
constexpr int64_t direct_bytes = 1 << 16;

// Sums in type T, and rounds once. The output may be one of the terms.
template <class T>
void add_up_as(DType wide, const std::vector<View>& terms, View output) {
  std::array<T, 1024> sums{};
  std::array<T, sums.size()> widened{};
  for (Range block{0, sums.size()}; block.begin < output.size(); block = block.shifted(sums.size())) {
    const Range range = block.within({0, output.size()});
    convert(terms[0].elements(range).data, output.dtype, sums.data(), wide, range.size());
    for (size_t index = 1; index < terms.size(); ++index) {
      const View term = terms[index].elements(range);
      if (term.dtype != wide) convert(term.data, term.dtype, widened.data(), wide, range.size());
      const T* values = term.dtype == wide ? term.as<T>() : widened.data();
      for (int64_t i = 0; i < range.size(); ++i) sums[i] += values[i];
    }
    convert(sums.data(), wide, output.elements(range).data, output.dtype, range.size());
  }
}

void add_up(const std::vector<View>& terms, View output) {
  if (output.dtype == DType::f64) return add_up_as<double>(DType::f64, terms, output);
  add_up_as<float>(DType::f32, terms, output);
}

class TcpGroup final : public Group {
 public:
  TcpGroup(const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout,
           const std::string& address)
      : spec_(spec),
        links_(spec, rendezvous, timeout, address),
        scratch_(spec.size() * round_bytes / sizeof(double)) {}

  void enqueue(Stream& stream, const Collective& call) override {
    TROUPE_ASSERT(call.suits(spec_.index, spec_.size()));
    CpuStream::from(stream).enqueue(name_of(call.kind), [this, call] {
      try {
        run(call);
      } catch (const RunError& error) {
        throw RunError("the {} group's {} of {} bytes failed: {}", spec_.name, name_of(call.kind),
                       call.whole.bytes(), error.what());
      }
    });
  }

  void abort() override { links_.abort(); }

 private:
  void run(const Collective& call) {
    switch (call.kind) {
      case Collective::Kind::all_reduce: return all_reduce(call.whole);
      case Collective::Kind::all_gather: return all_gather(call.part, call.whole, call.parts);
      case Collective::Kind::reduce_scatter: return reduce_scatter(call.whole, call.part, call.parts);
      case Collective::Kind::broadcast: return broadcast(call.whole);
      case Collective::Kind::all_to_all: return all_to_all(call);
    }
  }

  // `plan` gives the transfer with each other member.
  template <class Plan>
  void exchange(Plan plan) {
    std::vector<TcpLinks::Transfer> transfers;
    for (int64_t step = 1; step < spec_.size(); ++step)
      transfers.push_back(plan((spec_.index + step) % spec_.size()));
    links_.exchange(transfers);
  }

  // Sends each member its term, and sums the terms meant for this member.
  template <class TermFor>
  void sum_round(TermFor term_for, View output) {
    std::vector<View> terms;
    terms.reserve(spec_.size());
    for (int64_t member = 0; member < spec_.size(); ++member) {
      terms.push_back(
          View::vector(&scratch_[member * round_bytes / sizeof(double)], output.dtype, output.size()));
    }
    terms[spec_.index] = term_for(spec_.index);
    exchange([&](int64_t peer) { return TcpLinks::Transfer{peer, term_for(peer), terms[peer]}; });
    add_up(terms, output);
  }

  void all_reduce(View whole) {
    if (whole.bytes() <= direct_bytes) return sum_round([&](int64_t) { return whole; }, whole);
    const Partition parts{whole.size(), spec_.size()};
    const View part = whole.elements(parts[spec_.index]);
    reduce_scatter(whole, part, parts);
    all_gather(part, whole, parts);
  }

  void reduce_scatter(View whole, View part, const Partition& parts) {
    const int64_t step = round_bytes / size_of(whole.dtype);
    for (Range round{0, step}; round.begin < parts.largest(); round = round.shifted(step)) {
      sum_round(
          [&](int64_t member) {
            return whole.elements(round.shifted(parts[member].begin).within(parts[member]));
          },
          part.elements(round.within({0, part.size()})));
    }
  }

  void all_gather(View part, View whole, const Partition& parts) {
    exchange([&](int64_t peer) { return TcpLinks::Transfer{peer, part, whole.elements(parts[peer])}; });
    const View own = whole.elements(parts[spec_.index]);
    if (own.data != part.data && part.size() > 0) std::memcpy(own.data, part.data, part.bytes());
  }

  void all_to_all(const Collective& call) {
    const int64_t own = spec_.index;
    exchange([&](int64_t peer) {
      return TcpLinks::Transfer{peer, call.piece_for(peer, own), call.piece_from(peer, own)};
    });
    const View kept = call.piece_for(own, own);
    if (kept.size() > 0) std::memcpy(call.piece_from(own, own).data, kept.data, kept.bytes());
  }

  void broadcast(View whole) {
    exchange([&](int64_t peer) {
      return TcpLinks::Transfer{peer, spec_.index == 0 ? whole : View{}, peer == 0 ? whole : View{}};
    });
  }

  GroupSpec spec_;
  TcpLinks links_;
  std::vector<double> scratch_;  // round_bytes per member.
};

}  // namespace

std::unique_ptr<Group> connect_tcp_group(const GroupSpec& spec, Rendezvous& rendezvous,
                                         std::chrono::milliseconds timeout, const std::string& address) {
  return std::make_unique<TcpGroup>(spec, rendezvous, timeout, address);
}

}  // namespace troupe
