#include "actors/rank/checkpointer.hpp"

namespace troupe {

Checkpointer::Checkpointer(const Parameters& parameters, Destination destination, Device& device,
                           Stream& stream, const Directory& directory)
    : destination_(std::move(destination)),
      stream_(stream),
      directory_(directory),
      transfer_(parameters, device, stream) {}

void Checkpointer::load(const std::filesystem::path& model_folder, const std::vector<UnitSlice>& slices) {
  const TensorFiles files(model_folder);
  for (const UnitSlice& slice : slices) transfer_.load(files, slice);
}

void Checkpointer::on(const message::Masters& masters) {
  stream_.wait_all(masters.fences);
  const auto key_of = [](int64_t rank) { return "exported/" + std::to_string(rank); };
  if (destination_.turns != nullptr && destination_.rank > 0)
    destination_.turns->get(key_of(destination_.rank - 1));
  write(masters.slices);
  if (destination_.turns != nullptr) destination_.turns->put(key_of(destination_.rank), "");
  directory_.trainer.send(message::Exported{});
}

void Checkpointer::write(const std::vector<UnitSlice>& slices) {
  const TensorFiles files(destination_.folder, TensorFiles::Access::write);
  for (const UnitSlice& slice : slices) transfer_.store(files, slice);
  files.sync();
}

}  // namespace troupe
