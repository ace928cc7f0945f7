// The commands that move files to and from a service.
#pragma once

#include <vector>

#include "api/cli/service_call.hpp"

namespace troupe {

struct UploadCommand {
  ServiceOptions service;
  std::vector<std::string> files;
  std::string to;
  bool overwrite = false;
  bool json = false;
};

struct DownloadCommand {
  ServiceOptions service;
  std::string model_of;  // A job's id or name. Empty with `path`.
  std::string path;
  std::string output_dir;
  bool json = false;
};

struct FilesCommand {
  ServiceOptions service;
  std::string path;
  bool json = false;
};

struct RemoveCommand {
  ServiceOptions service;
  std::vector<std::string> paths;
  bool json = false;
};

void run_command(const UploadCommand& command, const Environment& environment);
void run_command(const DownloadCommand& command, const Environment& environment);
void run_command(const FilesCommand& command, const Environment& environment);
void run_command(const RemoveCommand& command, const Environment& environment);

}  // namespace troupe
