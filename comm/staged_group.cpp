#include "comm/staged_group.hpp"

namespace troupe {
namespace {

// A call goes through the staging buffer in rounds, each with up to one cell's worth for every member.
class StagedGroup final : public Group {
 public:
  StagedGroup(std::unique_ptr<Group> inner, const GroupSpec& spec, Device& device, Device& host,
              int64_t cell_bytes)
      : inner_(std::move(inner)),
        own_(spec.axis()),
        cell_bytes_(cell_bytes),
        staging_(device.allocate(Memory::host, DType::u8, spec.size() * cell_bytes, "staging collectives")),
        host_stream_(host.make_stream(spec.name + " staging")) {}

  void enqueue(Stream& stream, const Collective& call) override {
    const int64_t cell = cell_bytes_ / size_of(call.whole.dtype);
    if (call.kind == Collective::Kind::all_to_all) return exchange_pieces(stream, call, cell / 2);
    const bool by_parts = call.is_by_parts();
    const Range all{0, by_parts ? call.parts.largest() : call.whole.size()};
    const int64_t step = by_parts ? cell : cell * own_.size;
    for (Range round{0, step}; round.begin < all.end; round = round.shifted(step)) {
      by_parts ? exchange_parts(stream, call, round.within(all))
               : exchange_whole(stream, call.kind, call.whole.elements(round.within(all)));
    }
  }

  void abort() override { inner_->abort(); }

 private:
  View staged(DType dtype, int64_t size) const { return View::vector(staging_.view().data, dtype, size); }

  // Waiting for the device also means that the last round has left the staging buffer.
  void run_on_host(Stream& stream, const Collective& call) {
    stream.synchronize();
    inner_->enqueue(*host_stream_, call);
    host_stream_->synchronize();
  }

  void exchange_whole(Stream& stream, Collective::Kind kind, View memory) {
    const View copy = staged(memory.dtype, memory.size());
    stream.copy(memory, copy);
    run_on_host(stream, {kind, copy});
    stream.copy(copy, memory);
  }

  // `round` counts from the start of each part. A part that ends before it does leaves the rest of its cell
  // unused.
  void exchange_parts(Stream& stream, const Collective& call, Range round) {
    const View cells = staged(call.whole.dtype, own_.size * round.size());
    const Partition even{cells.size(), own_.size};
    const auto move = [&](int64_t member, View part, bool to_host) {
      const View piece = part.elements(round.within({0, part.size()}));
      const View cell = cells.elements(even[member]).elements({0, piece.size()});
      to_host ? stream.copy(piece, cell) : stream.copy(cell, piece);
    };
    const auto move_whole = [&](bool to_host) {
      for (int64_t member = 0; member < own_.size; ++member)
        move(member, call.whole.elements(call.parts[member]), to_host);
    };
    const bool gathering = call.kind == Collective::Kind::all_gather;
    gathering ? move(own_.index, call.part, true) : move_whole(true);
    run_on_host(stream, {call.kind, cells, cells.elements(even[own_.index]), even});
    gathering ? move_whole(false) : move(own_.index, call.part, false);
  }

  // Half of the buffer is for what leaves, and half for what comes.
  void exchange_pieces(Stream& stream, const Collective& call, int64_t most) {
    const int64_t largest = std::ranges::max(call.senders) * std::ranges::max(call.receivers);
    for (Range next{0, most}; next.begin < largest; next = next.shifted(most)) {
      const Range round = next.within({0, largest});
      const View cells =
          staged(call.whole.dtype, 2 * own_.size * round.size()).reshaped(2 * own_.size, round.size());
      const auto move = [&](View whole_piece, int64_t row, bool to_host) {
        const View piece = whole_piece.elements(round.within({0, whole_piece.size()}));
        const View cell = cells.row_range({row, row + 1}).elements({0, piece.size()});
        to_host ? stream.copy(piece, cell) : stream.copy(cell, piece);
      };
      for (int64_t peer = 0; peer < own_.size; ++peer) move(call.piece_for(peer, own_.index), peer, true);
      run_on_host(stream, Collective::all_to_all(cells.row_range({0, own_.size}),
                                                 cells.row_range({own_.size, cells.rows}),
                                                 std::vector<int64_t>(own_.size, 1),
                                                 std::vector<int64_t>(own_.size, round.size())));
      for (int64_t peer = 0; peer < own_.size; ++peer)
        move(call.piece_from(peer, own_.index), own_.size + peer, false);
    }
  }

  const std::unique_ptr<Group> inner_;
  const Axis own_;
  const int64_t cell_bytes_;
  const Buffer staging_;
  const std::unique_ptr<Stream> host_stream_;
};

}  // namespace

std::unique_ptr<Group> stage_through_host(std::unique_ptr<Group> inner, const GroupSpec& spec, Device& device,
                                          Device& host, int64_t bytes_per_member) {
  return std::make_unique<StagedGroup>(std::move(inner), spec, device, host, bytes_per_member);
}

}  // namespace troupe
