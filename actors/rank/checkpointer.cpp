#include "actors/rank/checkpointer.hpp"

namespace troupe {

Checkpointer::Checkpointer(const Parameters& parameters, std::filesystem::path export_folder, Device& device,
                           Stream& stream, const Directory& directory)
    : export_folder_(std::move(export_folder)),
      stream_(stream),
      directory_(directory),
      transfer_(parameters, device, stream) {}

void Checkpointer::load(const std::filesystem::path& model_folder, const std::vector<UnitSlice>& slices) {
  const TensorFiles files(model_folder);
  for (const UnitSlice& slice : slices) transfer_.load(files, slice);
}

void Checkpointer::on(const message::Masters& masters) {
  stream_.wait_all(masters.fences);
  const TensorFiles files(export_folder_, TensorFiles::Access::write);
  for (const UnitSlice& slice : masters.slices) transfer_.store(files, slice);
  files.sync();
  directory_.trainer.send(message::Exported{});
}

}  // namespace troupe
