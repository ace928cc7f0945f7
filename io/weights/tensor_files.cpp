#include "io/weights/tensor_files.hpp"

#include <map>
#include <optional>
#include <system_error>

#include "core/error.hpp"
#include "io/weights/shard_index.hpp"
#include "io/weights/tensor_names.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A broken link counts, so that opening it reports what is wrong.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

[[noreturn]] void refuse_without_weights(const fs::path& folder) {
  if (is_listed(folder / "pytorch_model.bin") || is_listed(folder / "pytorch_model.bin.index.json")) {
    refuse_pickled_weights(folder.string());
  }
  throw InputError("{} has neither {} nor {}; name a folder that save_pretrained wrote", folder.string(),
                   single_weights_name, shard_index_name);
}

// In order, and a tensor larger than the limit gets a shard to itself.
std::vector<std::vector<RawTensor>> split_into_shards(const std::vector<RawTensor>& tensors, int64_t limit) {
  std::vector<std::vector<RawTensor>> shards(1);
  int64_t filled = 0;
  for (const RawTensor& tensor : tensors) {
    if (!shards.back().empty() && filled + tensor.bytes > limit) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += tensor.bytes;
  }
  return shards;
}

bool is_weight_file(const std::string& name) {
  const bool is_shard =
      name.starts_with("model-") && name.find("-of-") != std::string::npos && name.ends_with(".safetensors");
  return is_shard || name == single_weights_name || name == shard_index_name || name == adapter_weights_name;
}

// An earlier single file would hide new shards from every reader.
void clear_weight_files(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_weight_file(entry.path().filename())) fs::remove(entry.path());
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot write in {}: {}", folder.string(), error.code().message());
  }
}

// transformers 4 refuses a file that does not name its framework.
std::map<std::string, std::string> framework_metadata() { return {{"format", "pt"}}; }

void create_shards(const fs::path& folder, const std::vector<std::vector<RawTensor>>& shards,
                   const std::map<std::string, std::string>& metadata) {
  ShardIndex index;
  int64_t total_bytes = 0;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards.size());
    SafetensorsFile::create_raw(folder / name, shards[shard], metadata);
    for (const RawTensor& tensor : shards[shard]) {
      const bool is_new = index.shard_of.emplace(tensor.name, name).second;
      TROUPE_ASSERT(is_new);
      total_bytes += tensor.bytes;
    }
  }
  index.write(folder / shard_index_name, total_bytes);
  File(folder / shard_index_name, File::Mode::read).sync();
}

}  // namespace

struct TensorFiles::Contents {
  fs::path folder;
  std::map<std::string, SafetensorsFile> files;           // By file name.
  std::map<std::string, const SafetensorsFile*> holders;  // By tensor name.

  std::optional<File> index;

  void open_all(Access access, const HeldFiles& held) {
    const auto has = [&](const char* name) {
      return held.empty() ? is_listed(folder / name) : held.contains(name);
    };
    const auto open = [&](const std::string& name) -> const SafetensorsFile& {
      if (files.contains(name)) return files.at(name);
      if (!held.contains(name)) return files.try_emplace(name, folder / name, access).first->second;
      return files.try_emplace(name, File::duplicate(held.at(name), folder / name)).first->second;
    };
    const bool is_single = has(single_weights_name);
    if (is_single || (has(adapter_weights_name) && !has(shard_index_name))) {
      const SafetensorsFile& file = open(is_single ? single_weights_name : adapter_weights_name);
      for (const std::string& tensor : file.names()) holders.emplace(tensor, &file);
      return;
    }
    if (!has(shard_index_name)) refuse_without_weights(folder);
    const fs::path listing = held.empty()
                                 ? folder / shard_index_name
                                 : fs::path(fmt::format("/proc/self/fd/{}", held.at(shard_index_name)));
    const ShardIndex listed = ShardIndex::read(listing);
    index.emplace(listing, File::Mode::read);
    for (const auto& [tensor, shard] : listed.shard_of) {
      const SafetensorsFile& file = open(shard);
      if (!file.contains(tensor)) {
        throw InputError("{} lacks {}, which {} places there; download or save the model again",
                         file.path().string(), tensor, shard_index_name);
      }
      holders.emplace(tensor, &file);
    }
  }

  auto find(const std::string& tensor) const {
    const auto found = holders.find(tensor);
    return found != holders.end() ? found : holders.find(older_name(tensor));
  }

  // The tensor's name as it is stored, and its file.
  const std::pair<const std::string, const SafetensorsFile*>& holder_of(const std::string& tensor) const {
    const auto found = find(tensor);
    if (found == holders.end()) {
      throw InputError("the weights in {} lack {}; check that config.json belongs to them", folder.string(),
                       tensor);
    }
    return *found;
  }
};

TensorFiles::TensorFiles(const fs::path& folder, Access access) : contents_(std::make_unique<Contents>()) {
  contents_->folder = folder;
  contents_->open_all(access, {});
}

TensorFiles::TensorFiles(const fs::path& folder, const HeldFiles& held)
    : contents_(std::make_unique<Contents>()) {
  contents_->folder = folder;
  contents_->open_all(Access::read, held);
}

TensorFiles::~TensorFiles() = default;

HeldFiles TensorFiles::held() const {
  HeldFiles held;
  for (const auto& [name, file] : contents_->files) held[name] = file.file().descriptor();
  if (contents_->index) held[shard_index_name] = contents_->index->descriptor();
  return held;
}

std::string TensorFiles::stamp() const {
  std::string stamp = contents_->index ? contents_->index->stamp() : "";
  for (const auto& [name, file] : contents_->files) stamp += file.file().stamp();
  return stamp;
}

std::string TensorFiles::metadata(const std::string& key) const {
  for (const auto& [name, file] : contents_->files) {
    if (file.metadata().contains(key)) return file.metadata().at(key);
  }
  return "";
}

void TensorFiles::create_raw(const fs::path& folder, const std::vector<RawTensor>& tensors,
                             int64_t largest_file) {
  const std::map<std::string, std::string> metadata = framework_metadata();
  const auto shards = split_into_shards(tensors, largest_file);
  clear_weight_files(folder);
  try {
    if (shards.size() == 1) {
      SafetensorsFile::create_raw(folder / single_weights_name, tensors, metadata);
    } else {
      create_shards(folder, shards, metadata);
    }
  } catch (const RunError&) {
    clear_weight_files(folder);
    throw;
  }
}

void TensorFiles::create_adapter(const fs::path& folder, const std::vector<TensorInfo>& tensors,
                                 std::map<std::string, std::string> metadata) {
  clear_weight_files(folder);
  metadata.merge(framework_metadata());
  SafetensorsFile::create(folder / adapter_weights_name, tensors, metadata);
}

const fs::path& TensorFiles::folder() const { return contents_->folder; }

std::vector<std::string> TensorFiles::names() const {
  std::vector<std::string> names;
  names.reserve(contents_->holders.size());
  for (const auto& [name, file] : contents_->holders) names.push_back(name);
  return names;
}

bool TensorFiles::contains(const std::string& name) const {
  return contents_->find(name) != contents_->holders.end();
}

const TensorInfo& TensorFiles::info(const std::string& name) const {
  const auto& [stored, file] = contents_->holder_of(name);
  return file->info(stored);
}

void TensorFiles::read(const std::string& name, const Box& box, View to) const {
  const auto& [stored, file] = contents_->holder_of(name);
  file->read(stored, box, to);
}

void TensorFiles::write(const std::string& name, const Box& box, View from) const {
  const auto& [stored, file] = contents_->holder_of(name);
  file->write(stored, box, from);
}

RawTensor TensorFiles::raw(const std::string& name) const {
  const auto& [stored, file] = contents_->holder_of(name);
  return file->raw(stored);
}

void TensorFiles::read_bytes(const std::string& name, int64_t offset, std::span<std::byte> to) const {
  const auto& [stored, file] = contents_->holder_of(name);
  file->read_bytes(stored, offset, to);
}

void TensorFiles::write_bytes(const std::string& name, int64_t offset,
                              std::span<const std::byte> from) const {
  const auto& [stored, file] = contents_->holder_of(name);
  file->write_bytes(stored, offset, from);
}

void TensorFiles::sync() const {
  for (const auto& [name, file] : contents_->files) file.sync();
}

}  // namespace troupe
