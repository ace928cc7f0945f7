// The file in output_dir by which the other machines find machine 0. Reading it also proves that they share
// the folder. Only its owner may read it.
//
// The job's token is TROUPE_TOKEN, or else a random one in the file. Both keys follow from the token and a
// nonce.
#pragma once

#include <chrono>
#include <filesystem>
#include <stop_token>

#include "comm/control/channel.hpp"
#include "core/environment.hpp"
#include "core/metronome.hpp"

namespace troupe {

struct RendezvousInfo {
  std::string host;
  int64_t port = 0;
  ChannelKeys keys;
};

class RendezvousFile {
 public:
  RendezvousFile(const std::filesystem::path& output_dir, const Environment& environment);
  RendezvousFile(const RendezvousFile&) = delete;
  RendezvousFile& operator=(const RendezvousFile&) = delete;

  // Removes the file.
  ~RendezvousFile();

  ChannelKeys keys() const;

  // Writes the file and keeps rewriting it, so that readers can tell it from one left by a killed job.
  void post(const std::string& host, int64_t port);

 private:
  const std::filesystem::path path_;
  const std::string nonce_;
  const std::string token_;
  const bool token_is_given_;
  std::optional<Metronome> rewriter_;
};

// Blocks until the file exists and is being rewritten. Throws InputError if the time runs out or the token is
// wrong, or JobStopped.
RendezvousInfo await_rendezvous_file(const std::filesystem::path& output_dir, const Environment& environment,
                                     std::chrono::seconds limit, const std::stop_token& stop);

}  // namespace troupe
