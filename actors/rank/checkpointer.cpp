#include "actors/rank/checkpointer.hpp"

#include <chrono>

#include "comm/control/addresses.hpp"
#include "core/error.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checkpoint/piece_files.hpp"

namespace troupe {

Checkpointer::Checkpointer(const Parameters& parameters, const control::Assignment& assignment,
                           int64_t last_step, Axis world, Rendezvous& rendezvous, Device& device,
                           Stream& stream, StateProgress& progress, const Directory& directory)
    : parameters_(parameters),
      assignment_(assignment),
      last_step_(last_step),
      world_(world),
      rendezvous_(rendezvous),
      stream_(stream),
      progress_(progress),
      directory_(directory),
      transfer_(parameters, device, stream) {}

void Checkpointer::load(const std::vector<StateSlices>& states, bool resumes,
                        const std::function<StartingWeights&()>& start) {
  const StateProgress::Scope loading(progress_);
  const control::Resumption& from = assignment_.resumption;
  std::optional<PieceReader> reader;
  if (resumes && !from.snapshot.empty()) reader.emplace(assignment_.snapshot_files, from.snapshot);
  if (resumes && !from.checkpoint.empty())
    reader.emplace(std::filesystem::path(from.checkpoint), Manifest::read(from.checkpoint).pieces);
  for (const StateSlices& each : states) {
    for (const UnitSlice& slice : each.slices) {
      if (reader && !parameters_.units[slice.unit].kind.frozen()) {
        transfer_.load(slice, [&](const Fragment& fragment, View values) {
          reader->read(each.state, fragment.tensor->name, fragment.box, values);
        });
      } else if (each.state == weights_state) {
        transfer_.load(start(), slice);
      }
      ++progress_.pieces;
    }
  }
}

// A limit on the size of files holds for these too. Snapshots then fail, and say so.
void Checkpointer::lay_out_snapshots(const std::vector<StateSlices>& states) const {
  for (const int descriptor : assignment_.snapshot_buffers) {
    try {
      PieceWriter::lay_out(File::duplicate(descriptor, "a snapshot"), pieces_of(states));
    } catch (const RunError&) {
      return;
    }
  }
}

void Checkpointer::on(const message::StateLent& lent) {
  stream_.wait_all(lent.fences);
  // The step may still be running, and its time is no part of the save's.
  stream_.synchronize();
  const StateProgress::Scope saving(progress_);
  if (!lent.id) {
    rendezvous_.get(export_key);
    write_model(assignment_.export_folder, "export", lent.states[0].slices);
    return directory_.trainer.send(message::Exported{});
  }
  if (lent.id->snapshot) return take_snapshot(*lent.id, lent.states);
  if (!lent.id->only_model) return save_pieces(*lent.id, lent.states);
  if (rendezvous_.get(laid_out_key(*lent.id)).empty())
    write_model(folder_for(*lent.id), lent.id->text(), lent.states[0].slices);
  return_state(*lent.id);
  directory_.trainer.send(control::Saved{*lent.id});
}

std::vector<SavedPiece> Checkpointer::pieces_of(const std::vector<StateSlices>& states) const {
  std::vector<SavedPiece> pieces;
  for (const StateSlices& each : states) {
    for (const UnitSlice& slice : each.slices) {
      for (const Fragment& fragment : transfer_.fragments(slice))
        pieces.push_back({each.state, fragment.tensor->name, fragment.box, 0, world_.index});
    }
  }
  return pieces;
}

void Checkpointer::write_pieces(const PieceWriter& writer, const std::vector<StateSlices>& states,
                                std::vector<SavedPiece>& pieces) {
  auto piece = pieces.begin();
  for (const StateSlices& each : states) {
    for (const UnitSlice& slice : each.slices) {
      transfer_.store(slice, [&](const Fragment& /*fragment*/, View values) {
        piece->checksum = writer.write(*piece, values);
        ++piece;
        ++progress_.pieces;
      });
    }
  }
}

// Another rank may have declined it, so no rank waits for another. A job does not fail for want of a
// snapshot.
void Checkpointer::take_snapshot(const SaveId& id, const std::vector<StateSlices>& states) {
  const auto begun = std::chrono::steady_clock::now();
  control::Saved saved{id, pieces_of(states)};
  try {
    write_pieces(PieceWriter(File::duplicate(assignment_.snapshot_buffers.at(id.buffer()), "a snapshot")),
                 states, saved.pieces);
  } catch (const std::runtime_error& error) {
    saved.error = error.what();
  }
  saved.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - begun).count();
  directory_.optimizer.send(message::StateReturned{});
  directory_.trainer.send(std::move(saved));
}

// The system's cache takes the bytes, so training goes on while they reach the disk and are read back.
void Checkpointer::save_pieces(const SaveId& id, const std::vector<StateSlices>& states) {
  control::Saved saved{id, pieces_of(states)};
  bool has_state = true;
  try {
    std::filesystem::create_directories(folder_for(id));
    const PieceWriter writer(folder_for(id), world_.index, saved.pieces);
    write_pieces(writer, states, saved.pieces);
    has_state = false;
    return_state(id);
    writer.sync();
    PieceReader(folder_for(id), saved.pieces).verify([this](int64_t, int64_t) { ++progress_.pieces; });
  } catch (const Divergence&) {
    throw;
  } catch (const std::runtime_error& error) {
    // The final model has its space reserved, and a full disk must not cost it.
    if (id.step != last_step_) throw;
    if (has_state) return_state(id);
    saved.error = error.what();
  }
  directory_.trainer.send(std::move(saved));
}

// Hosts that write into the same page of a network file at once can undo each other's bytes, so they take
// turns.
void Checkpointer::write_model(const std::filesystem::path& folder, const std::string& occasion,
                               const std::vector<UnitSlice>& weights) {
  const auto turn_of = [&](int64_t rank) { return fmt::format("written/{}/{}", occasion, rank); };
  if (!is_loopback(assignment_.address) && world_.index > 0) rendezvous_.get(turn_of(world_.index - 1));
  std::vector<uint64_t> checksums(weights.size());
  {
    const TensorFiles files(folder, TensorFiles::Access::write);
    for (size_t index = 0; index < weights.size(); ++index, ++progress_.pieces)
      checksums[index] = transfer_.store(files, weights[index]);
    files.sync();
  }
  rendezvous_.put(turn_of(world_.index), "");
  rendezvous_.meet("model/" + occasion, world_.index, world_.size);

  const TensorFiles files(folder);
  for (size_t index = 0; index < weights.size(); ++index, ++progress_.pieces) {
    if (transfer_.checksum_in(files, weights[index]) != checksums[index])
      throw RunError("the weights in {} are not those that were written; check the disk", folder.string());
  }
}

// All ranks wait for the slowest writer here, so that none waits in a collective.
void Checkpointer::return_state(const SaveId& id) {
  rendezvous_.meet("saved/" + id.text(), world_.index, world_.size);
  directory_.optimizer.send(message::StateReturned{});
}

}  // namespace troupe
