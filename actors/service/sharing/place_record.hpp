// Where TCP clients' files lie besides their present folders. The record outlasts the jobs that wrote them,
// which the database forgets.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

namespace troupe::service {

struct PlaceRecord {
  // Throws InputError.
  static PlaceRecord read(const std::filesystem::path& file);

  // Replaces the file in one step.
  void write(const std::filesystem::path& file) const;

  // Every folder that has held the clients' folders.
  std::vector<std::filesystem::path> clients_folders;

  // What jobs wrote before clients had folders, with the keys that keep it. An output_dir has one key, or
  // none if it holds the work of two. A logging_dir or a trace has each key that used it.
  std::map<std::filesystem::path, std::set<std::string>> earlier_outputs;
};

}  // namespace troupe::service
