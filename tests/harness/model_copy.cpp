#include "tests/harness/model_copy.hpp"

#include <nlohmann/json.hpp>

#include "io/weights/tensor_files.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {

std::filesystem::path copy_model(const std::string& model, const std::filesystem::path& folder,
                                 const Json& config_changes, const TensorEdit& edit) {
  const std::filesystem::path source = fixture("models") / model;
  const bool is_adapter = model.ends_with("/adapter");
  const char* config_name = is_adapter ? "adapter_config.json" : "config.json";
  std::filesystem::create_directories(folder);
  Json config = read_json_object(source / config_name);
  if (!config_changes.empty()) config.merge_patch(config_changes);
  write_json(folder / config_name, config);

  const TensorFiles original(source);
  std::vector<TensorInfo> infos;
  Tensors tensors;
  for (auto& [name, values] : read_tensors(source)) {
    TensorInfo info = original.info(name);
    if (edit) edit(info.name, values);
    if (info.name.empty()) continue;
    tensors[info.name] = values;
    infos.push_back(info);
  }
  is_adapter ? TensorFiles::create_adapter(folder, infos) : TensorFiles::create(folder, infos);
  const TensorFiles files(folder, TensorFiles::Access::write);
  for (const TensorInfo& info : infos) {
    std::vector<float>& values = tensors[info.name];
    const int64_t width = info.shape.back();
    files.write(info.name, {{0, std::ssize(values) / width}, {0, width}},
                View::vector(values.data(), DType::f32, std::ssize(values)));
  }
  return folder;
}

}  // namespace troupe::test
