// Every bound on what clients may ask of the step service, and on what it keeps for them.
#pragma once

#include <chrono>
#include <cstdint>

namespace troupe::steps::front {

// Requests that have no result yet. A sample's tokens are its prompt's and all that it may draw.
struct Load {
  int64_t requests = 0;
  int64_t tokens = 0;

  Load operator+(Load other) const { return {requests + other.requests, tokens + other.tokens}; }
  Load operator-(Load other) const { return {requests - other.requests, tokens - other.tokens}; }
  bool exceeds(Load limit) const { return requests > limit.requests || tokens > limit.tokens; }
};

struct Limits {
  int64_t sessions_of_owner = 1024;
  int64_t sessions = 8192;
  std::chrono::seconds silence{600};  // After which a session ends.
  int64_t models_of_owner = 1024;
  int64_t samplers_of_session = 32;  // Beyond these, the idle one that was used longest ago is forgotten.

  Load pending_of_session{16'384, 16 << 20};
  Load pending{131'072, 128 << 20};
  int64_t numbers_ahead = 4096;   // Of the lowest number that a model has not been sent.
  int64_t number_gaps = 16'384;   // Among a sampler's numbers. Beyond these, the narrowest counts as used.
  int64_t calls_for_disk = 1024;  // That wait to find, list, load or delete saves.

  // How long after its last request a model waits for a missing number, if an update or a save is behind it.
  // The SDK sends those only once it is done with all earlier ones. The parts of a pass get `silence`.
  std::chrono::seconds gap_wait{60};

  int64_t datums = 16'384;
  int64_t samples = 1024;
  int64_t stop_ids = 256;
  int64_t stop_texts = 64;
  int64_t stop_text_bytes = 256;
  int64_t name_bytes = 128;

  std::chrono::milliseconds wait{30'000};
  int64_t waiters_of_session = 8192;
  int64_t waiters = 65'536;
  int64_t result_bytes = 1 << 30;
  std::chrono::seconds fetched_age{600};
  std::chrono::seconds unfetched_age{24 * 3600};

  int64_t work_in_flight = 256;  // For one model. Its other requests wait in its actor.
  // An update is followed by a snapshot once the journal has so many tokens, or took so long.
  int64_t snapshot_tokens = 1 << 20;
  std::chrono::seconds snapshot_time{60};
  int64_t journal_tokens = 16 << 20;  // A longer journal is dropped.
  int64_t attempts = 5;               // At a request, if the ranks end each time.
};

}  // namespace troupe::steps::front
