#include "actors/service/sharing/place_record.hpp"

#include <nlohmann/json.hpp>

#include "actors/service/store/job_record.hpp"
#include "core/file.hpp"
#include "io/json_file.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr int64_t place_record_format = 1;

}  // namespace

PlaceRecord PlaceRecord::read(const fs::path& file) {
  const Json json = read_json_object(file);
  const auto absolute_path = [&](const Json& text) {
    const fs::path path = fs::path(text.get<std::string>()).lexically_normal();
    if (!path.is_absolute()) throw InputError("{} has {}; make it absolute", file.string(), json_text(text));
    return path.has_filename() ? path : path.parent_path();
  };
  try {
    if (json.at("format") != place_record_format)
      throw InputError("{} has format {}, and this troupe knows {}; use a newer troupe", file.string(),
                       json_text(json.at("format")), place_record_format);
    PlaceRecord record;
    for (const Json& folder : json.at("clients_folders"))
      record.clients_folders.push_back(absolute_path(folder));
    for (const Json& output : json.at("earlier_outputs"))
      output.at("keys").get_to(record.earlier_outputs[absolute_path(output.at("path"))]);
    return record;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}. Restore it, or remove it to make it again from the database",
                     file.string(), error.what());
  }
}

void PlaceRecord::write(const fs::path& file) const {
  Json outputs = Json::array();
  for (const auto& [place, keys] : earlier_outputs)
    outputs.push_back({{"path", place.string()}, {"keys", keys}});
  const std::vector<std::string> folders(clients_folders.begin(), clients_folders.end());
  replace_file(file, json_file_text({{"format", place_record_format},
                                     {"clients_folders", folders},
                                     {"earlier_outputs", std::move(outputs)}}));
}

}  // namespace troupe::service
