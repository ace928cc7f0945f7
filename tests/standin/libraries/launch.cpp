#include "tests/standin/libraries/launch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace troupe::standin {
namespace {

using Kind = Transfer::Kind;

std::string describe(const std::vector<Transfer>& transfers) {
  if (transfers.front().is_point_to_point())
    return fmt::format("sends and receives of {}", name_of(transfers.front().dtype));
  constexpr std::array names{"all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce"};
  std::string text;
  for (const Transfer& transfer : transfers) {
    text += fmt::format("{}{} of {} {}", text.empty() ? "" : ", ", names[static_cast<size_t>(transfer.kind)],
                        transfer.count, name_of(transfer.dtype));
    if (transfer.kind >= Kind::broadcast) text += fmt::format(" with root {}", transfer.root);
  }
  return text;
}

// The elements that go through each member's tray.
int64_t length_of(const Transfer& transfer, const Member& member) {
  return transfer.kind == Kind::reduce_scatter ? transfer.count * member.size : transfer.count;
}

template <class T, class Add>
void add_as(View term, View sum, Add add) {
  std::transform(sum.as<T>(), sum.as<T>() + sum.size(), term.as<T>(), sum.as<T>(), add);
}

// Half precision rounds after every term, as it does at every hop of a ring.
void add_to(View term, View sum) {
  switch (sum.dtype) {
    case DType::f32: return add_as<float>(term, sum, std::plus<>());
    case DType::f64: return add_as<double>(term, sum, std::plus<>());
    case DType::i32: return add_as<uint32_t>(term, sum, std::plus<>());
    case DType::u8: return add_as<uint8_t>(term, sum, std::plus<>());
    case DType::bf16:
      return add_as<uint16_t>(term, sum, [](auto a, auto b) { return to_bf16(from_bf16(a) + from_bf16(b)); });
    case DType::f16:
      return add_as<uint16_t>(term, sum, [](auto a, auto b) { return to_f16(from_f16(a) + from_f16(b)); });
  }
}

void copy(View from, View to) {
  if (to.size() > 0) std::memcpy(to.data, from.data, to.bytes());
}

std::string name_of(const Stop& stop) {
  return fmt::format("call {} of \"{}\"", stop.call + 1, stop.group.text());
}

}  // namespace

View Transfer::sent(const Member& member) const {
  if (kind == Kind::receive || (kind == Kind::broadcast && member.rank != root)) return {};
  return View::vector(const_cast<void*>(send), dtype, length_of(*this, member));
}

View Transfer::received(const Member& member) const {
  if (kind == Kind::send || (kind == Kind::reduce && member.rank != root)) return {};
  return View::vector(receive, dtype, kind == Kind::all_gather ? count * member.size : count);
}

Launches& Launches::of(int gpu) {
  static auto* const all = new std::array<Launches, most_gpus>;
  return all->at(gpu);
}

Launch::Launch(std::shared_ptr<Member> member, std::vector<Transfer> transfers)
    : member_(std::move(member)),
      transfers_(std::move(transfers)),
      number_(member_->calls++),
      description_(describe(transfers_)) {}

Progress Launch::advance() {
  if (member_->aborted) return retire();
  bool moved = false;
  switch (stage_) {
    case Stage::queued: moved = arrive(); break;
    case Stage::arrived: moved = meet(); break;
    case Stage::posting: moved = post(); break;
    case Stage::collecting: moved = collect(); break;
  }
  if (transfer_ == transfers_.size()) return retire();
  return moved ? Progress::some : Progress::none;
}

bool Launch::arrive() {
  {
    const Machine::Lock lock = Machine::instance().lock();
    for (const std::shared_ptr<Launch>& earlier : Launches::of(member_->gpu).calls) {
      if (earlier.get() == this) break;
      if (earlier->member_ != member_ && !member_->implicit_order) {
        throw Misuse{fmt::format("{} may run beside {}, which needs NCCL_LAUNCH_ORDER_IMPLICIT=1",
                                 name_of(stop()), name_of(earlier->stop()))};
      }
      if (earlier->member_ == member_ || earlier->stage_ <= Stage::arrived) return false;
    }
  }
  member_->board.with_seats([&](Seats& seats) {
    Seat& seat = seats[member_->rank];
    seat.arrivals = number_ + 1;
    seat.call = decltype(seat.call)(description_);
    seat.call_hash = std::hash<std::string>()(description_);
    seat.sends = {};
    for (const Transfer& transfer : transfers_) {
      if (transfer.kind == Kind::send) seat.sends[transfer.root] += transfer.count;
    }
  });
  stage_ = Stage::arrived;
  return true;
}

// No member can be past this call, since finishing it takes a round of data from this one.
bool Launch::meet() {
  const std::optional<Trail> trail = member_->board.with_seats([&](Seats& seats) -> std::optional<Trail> {
    std::vector<const Trail*> missing;
    for (int rank = 0; rank < member_->size; ++rank) {
      const Seat& seat = seats[rank];
      if (seat.arrivals <= number_) {
        missing.push_back(&seat.trail);
      } else if (seat.call_hash != seats[member_->rank].call_hash) {
        throw Misuse{fmt::format("the members disagree on {}: GPU {} has {}, and GPU {} has {}",
                                 name_of(stop()), member_->gpu, description_, seat.gpu, seat.call.text())};
      }
      const std::optional<BrokenLink>& link = member_->broken_link;
      if (link && rank != member_->rank &&
          std::minmax(link->first, link->second) == std::minmax(member_->gpu, seat.gpu))
        unreachable_ = rank;
    }
    if (!missing.empty()) return *missing[looks_++ % missing.size()];
    if (transfers_.front().is_point_to_point()) pair_up(seats);
    return std::nullopt;
  });
  if (trail) {
    follow_trail(*trail);
    return false;
  }
  stage_ = Stage::posting;
  return true;
}

// Makes every send of every member a broadcast that only its peer keeps.
void Launch::pair_up(const Seats& seats) {
  const std::vector<Transfer> own = std::exchange(transfers_, {});
  const auto find = [&](bool takes_part, Kind kind, int peer, int64_t count) {
    const auto found = std::ranges::find_if(
        own, [&](const Transfer& transfer) { return transfer.kind == kind && transfer.root == peer; });
    const Transfer transfer = takes_part && found != own.end() ? *found : Transfer{};
    if (takes_part && transfer.count != count)
      throw Misuse{fmt::format("in {}, members {} and {} disagree on a piece: {} or {} elements",
                               name_of(stop()), member_->rank, peer, transfer.count, count)};
    return transfer;
  };
  for (int from = 0; from < member_->size; ++from) {
    for (int to = 0; to < member_->size; ++to) {
      const int64_t count = seats[from].sends[to];
      const Transfer piece{Kind::broadcast,
                           find(from == member_->rank, Kind::send, to, count).send,
                           find(to == member_->rank, Kind::receive, from, count).receive,
                           count,
                           own.front().dtype,
                           from};
      if (count > 0) transfers_.push_back(piece);
    }
  }
}

// Puts this call in front of a missing member's trail, and shows the result to all of this GPU's peers.
void Launch::follow_trail(const Trail& trail) {
  Trail own{1, {stop()}};
  for (int index = 0; index < trail.length; ++index) {
    if (trail.stops[index].same_call(stop())) {
      std::string text = "the ranks launch their collectives in different orders, which can deadlock";
      for (int link = 0; link <= index; ++link) {
        text += fmt::format("; GPU {} has {} before {}", trail.stops[link].gpu, name_of(trail.stops[link]),
                            name_of(own.stops[link]));
      }
      throw Misuse{text};
    }
    if (own.length < most_gpus) own.stops[own.length++] = trail.stops[index];
  }
  const Machine::Lock lock = Machine::instance().lock();
  for (const std::shared_ptr<Member>& member : Launches::of(member_->gpu).members)
    member->board.with_seats([&](Seats& seats) { seats[member->rank].trail = own; });
}

bool Launch::post() {
  if (unreachable_ >= 0 && member_->broken_link->effect == BrokenLink::Effect::hang) return false;
  const View sent = transfers_[transfer_].sent(*member_);
  if (sent.present()) {
    copy(sent.elements(chunk()),
         View::vector(member_->board.tray(member_->rank, member_->rounds), sent.dtype, chunk().size()));
  }
  member_->board.with_seats([&](Seats& seats) { seats[member_->rank].rounds = member_->rounds + 1; });
  stage_ = Stage::collecting;
  return true;
}

bool Launch::collect() {
  const bool all_posted = member_->board.with_seats([&](Seats& seats) {
    return std::all_of(seats.begin(), seats.begin() + member_->size,
                       [&](const Seat& seat) { return seat.rounds > member_->rounds; });
  });
  if (!all_posted) return false;
  const Transfer& transfer = transfers_[transfer_];
  deliver(transfer, chunk());
  ++member_->rounds;
  offset_ = chunk().end;
  if (offset_ == length_of(transfer, *member_)) {
    ++transfer_;
    offset_ = 0;
  }
  stage_ = Stage::posting;
  return true;
}

void Launch::deliver(const Transfer& transfer, Range chunk) {
  const View received = transfer.received(*member_);
  if (!received.present()) return;
  const auto posted = [&](int rank, Range range) {
    return posted_by(rank, transfer.dtype, range.shifted(-chunk.begin));
  };
  if (transfer.kind == Kind::broadcast) return copy(posted(transfer.root, chunk), received.elements(chunk));
  if (transfer.kind == Kind::all_gather) {
    for (int rank = 0; rank < member_->size; ++rank)
      copy(posted(rank, chunk), received.elements(chunk.shifted(rank * transfer.count)));
    return;
  }
  const int64_t first = transfer.kind == Kind::reduce_scatter ? member_->rank * transfer.count : 0;
  const Range summed = chunk.within({first, first + transfer.count});
  if (summed.empty()) return;
  const View sum = received.elements(summed.shifted(-first));
  copy(posted(0, summed), sum);
  for (int rank = 1; rank < member_->size; ++rank) add_to(posted(rank, summed), sum);
}

View Launch::posted_by(int rank, DType dtype, Range elements) {
  if (rank == unreachable_) zeros_.resize(Board::tray_bytes);
  std::byte* tray = rank == unreachable_ ? zeros_.data() : member_->board.tray(rank, member_->rounds);
  return View::vector(tray, dtype, elements.end).elements(elements);
}

Range Launch::chunk() const {
  const Transfer& transfer = transfers_[transfer_];
  return {offset_,
          std::min(offset_ + Board::tray_bytes / size_of(transfer.dtype), length_of(transfer, *member_))};
}

Stop Launch::stop() const {
  return {member_->board.identity(), number_, member_->gpu, decltype(Stop::group)(member_->name)};
}

Progress Launch::retire() {
  const Machine::Lock lock = Machine::instance().lock();
  Launches::of(member_->gpu).calls.remove_if([&](const auto& call) { return call.get() == this; });
  return Progress::done;
}

}  // namespace troupe::standin
