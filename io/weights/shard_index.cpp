#include "io/weights/shard_index.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe {

ShardIndex ShardIndex::read(const std::filesystem::path& path) {
  const nlohmann::json json = read_sorted_json_object(path);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    throw InputError("{} lists no tensors under weight_map; download or save it again", path.string());
  }
  ShardIndex index;
  for (const auto& [tensor, shard] : map->get_ref<const nlohmann::json::object_t&>()) {
    if (!shard.is_string()) throw InputError("{} gives no file name for {}", path.string(), tensor);
    const auto& name = shard.get_ref<const std::string&>();
    if (!stays_inside_folder(name)) {
      throw InputError(
          "{} places {} in '{}', which is not a path inside the model's folder; download or save it again",
          path.string(), tensor, name);
    }
    index.shard_of.emplace(tensor, name);
  }
  return index;
}

void ShardIndex::write(const std::filesystem::path& path, int64_t total_bytes) const {
  write_json(path, {{"metadata", {{"total_size", total_bytes}}}, {"weight_map", shard_of}});
}

std::set<std::string> ShardIndex::shards() const {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : shard_of) names.insert(shard);
  return names;
}

bool stays_inside_folder(std::string_view path) {
  const std::string fenced = fmt::format("/{}/", path);
  const auto has = [&](auto part) { return fenced.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has('\0');
}

void refuse_pickled_weights(const std::string& model) {
  throw InputError(
      "{0} has only pickled weights (pytorch_model.bin), and troupe reads safetensors. Convert them, with "
      "the Auto class that suits the model, and train from the folder `converted`:\n"
      "  python -c \"import transformers as t; [c.from_pretrained('{0}').save_pretrained('converted') for c "
      "in (t.AutoModelForCausalLM, t.AutoTokenizer)]\"",
      model);
}

}  // namespace troupe
