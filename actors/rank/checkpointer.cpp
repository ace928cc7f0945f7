#include "actors/rank/checkpointer.hpp"

#include "comm/control/addresses.hpp"
#include "core/error.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checkpoint/piece_files.hpp"

namespace troupe {

Checkpointer::Checkpointer(const Parameters& parameters, const control::Assignment& assignment,
                           int64_t last_step, Axis world, Rendezvous& rendezvous, Device& device,
                           Stream& stream, const Directory& directory)
    : parameters_(parameters),
      assignment_(assignment),
      last_step_(last_step),
      world_(world),
      rendezvous_(rendezvous),
      stream_(stream),
      directory_(directory),
      transfer_(parameters, device, stream) {}

void Checkpointer::load(const std::vector<StateSlices>& states, const std::string& checkpoint,
                        const std::function<StartingWeights&()>& start) {
  std::optional<PieceReader> reader;
  if (!checkpoint.empty()) reader.emplace(checkpoint, Manifest::read(checkpoint).pieces);
  for (const StateSlices& each : states) {
    for (const UnitSlice& slice : each.slices) {
      if (reader && !parameters_.units[slice.unit].kind.frozen()) {
        transfer_.load(slice, [&](const Fragment& fragment, View values) {
          reader->read(each.state, fragment.tensor->name, fragment.box, values);
        });
      } else if (each.state == weights_state) {
        transfer_.load(start(), slice);
      }
    }
  }
}

void Checkpointer::on(const message::StateLent& lent) {
  stream_.wait_all(lent.fences);
  if (!lent.id) {
    rendezvous_.get(export_key);
    write_model(assignment_.export_folder, "export", lent.states[0].slices);
    return directory_.trainer.send(message::Exported{});
  }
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

// The system's cache takes the bytes, so training goes on while they reach the disk and are read back.
void Checkpointer::save_pieces(const SaveId& id, const std::vector<StateSlices>& states) {
  control::Saved saved{id, pieces_of(states)};
  bool has_state = true;
  try {
    std::filesystem::create_directories(folder_for(id));
    const PieceWriter writer(folder_for(id), world_.index, saved.pieces);
    auto piece = saved.pieces.begin();
    for (const StateSlices& each : states) {
      for (const UnitSlice& slice : each.slices) {
        transfer_.store(slice, [&](const Fragment& /*fragment*/, View values) {
          piece->checksum = writer.write(*piece, values);
          ++piece;
        });
      }
    }
    has_state = false;
    return_state(id);
    writer.sync();
    PieceReader(folder_for(id), saved.pieces).verify();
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
    for (size_t index = 0; index < weights.size(); ++index)
      checksums[index] = transfer_.store(files, weights[index]);
    files.sync();
  }
  rendezvous_.put(turn_of(world_.index), "");
  rendezvous_.meet("model/" + occasion, world_.index, world_.size);

  const TensorFiles files(folder);
  for (size_t index = 0; index < weights.size(); ++index) {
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
