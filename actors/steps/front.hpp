// The clients' side of the step service: the desk, an actor for each model, and the saves on the disk. It
// knows the ranks only through the pass scheduler.
#pragma once

#include "actors/steps/work.hpp"

namespace spdlog {
class logger;
}

namespace troupe {
class ActorSystem;
}

namespace troupe::steps {

struct BaseFacts {
  reply::Base description;
  std::string fingerprint;        // Of its weights. A save loads only on the same.
  std::vector<int32_t> stop_ids;  // Those that end a text.
  bool has_tokenizer = false;
  // PEFT's adapter_config.json.
  std::function<std::string(const LoraShape&)> adapter_config;
};

struct FrontOptions {
  std::filesystem::path saves;    // It lasts.
  std::filesystem::path scratch;  // It exists, is empty, and lies on the same file system.
  int64_t max_models = 1024;      // At one time, for each owner.
  std::function<void(const std::string& owner, int64_t bytes)> check_room;  // As in StepOptions.
};

class Front {
 public:
  // Spawns its actors, and stays alive until `actors` has stopped. `ranks` may be called from any thread.
  Front(FrontOptions options, BaseFacts base, WorkAddress scheduler, std::function<reply::RanksInfo()> ranks,
        ActorSystem& actors, const std::function<void(std::exception_ptr)>& on_failure, spdlog::logger& log);
  ~Front();

  CallAddress address() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::steps
