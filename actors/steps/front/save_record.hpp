// save.json, which says what a save's weights are and which base model they belong to.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "actors/steps/front/names.hpp"
#include "core/tenancy.hpp"

namespace troupe::steps::front {

struct SaveRecord {
  static constexpr const char* file_name = "save.json";

  // Throws InputError, naming `path`, if the file in this folder is damaged or of another format.
  static SaveRecord read(const std::filesystem::path& folder, const SavePath& path);
  std::string text() const;

  LoraShape shape;
  int64_t updates = 0;
  std::string base_model;
  std::string base_fingerprint;
  std::string checksum;  // Of the tensors' file.
  double time = 0;
};

[[noreturn]] void refuse_damaged(const SavePath& path, std::string_view fault);

}  // namespace troupe::steps::front
