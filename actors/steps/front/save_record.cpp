#include "actors/steps/front/save_record.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe::steps::front {
namespace {

constexpr int64_t save_format = 1;

}  // namespace

std::string SaveRecord::text() const {
  return json_file_text({{"format", save_format},
                         {"rank", shape.rank},
                         {"attention", shape.attention},
                         {"mlp", shape.mlp},
                         {"head", shape.head},
                         {"updates", updates},
                         {"base_model", base_model},
                         {"base_fingerprint", base_fingerprint},
                         {"checksum", checksum},
                         {"time", time}});
}

void refuse_damaged(const SavePath& path, std::string_view fault) {
  throw InputError("the save {} is damaged: {}. Load another, or restore its folder", path.text(), fault);
}

SaveRecord SaveRecord::read(const std::filesystem::path& folder, const SavePath& path) {
  int64_t format = 0;
  try {
    const Json json = read_json_object(folder / file_name, {.bytes = 1 << 16});
    format = json.at("format");
    if (format == save_format) {
      return {{json.at("rank"), json.at("attention"), json.at("mlp"), json.at("head")},
              json.at("updates"),
              json.at("base_model"),
              json.at("base_fingerprint"),
              json.at("checksum"),
              json.at("time")};
    }
  } catch (const Json::exception&) {
    refuse_damaged(path, "save.json lacks a field, or has one of the wrong type");
  } catch (const InputError&) {
    refuse_damaged(path, "save.json is missing, or is not JSON");
  }
  throw InputError(
      "the save {} has format {}, and this troupe reads format {}; use the version that wrote it",
      path.text(), format, save_format);
}

}  // namespace troupe::steps::front
