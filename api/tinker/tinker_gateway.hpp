// The step service's gateway for the Tinker SDK. It checks keys, and turns each HTTP request into calls to
// the desk.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "actors/steps/calls.hpp"

namespace troupe {

// The keys in `key_file`, which is created with one new key if it is absent. Its folder must exist. Throws
// InputError if others can read the file, if it has no key, or if a line is not a key.
std::vector<std::string> read_or_create_tinker_keys(const std::filesystem::path& key_file);

class TinkerGateway {
 public:
  // `host` is an IP address, and port 0 stands for any. Throws InputError. The desk's answers may still
  // arrive during and after the gateway's destruction.
  TinkerGateway(const std::string& host, int port, const std::filesystem::path& key_file,
                steps::CallAddress desk);
  ~TinkerGateway();

  int port() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe
