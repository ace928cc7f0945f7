#include "actors/steps/step_service.hpp"

#include <spdlog/logger.h>

#include "actors/actor_system.hpp"
#include "actors/steps/front.hpp"
#include "actors/steps/front/save_store.hpp"
#include "actors/steps/ranks/base_supervisor.hpp"
#include "actors/steps/ranks/pass_scheduler.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "model/families/families.hpp"
#include "model/sampling/stop_ids.hpp"

namespace troupe::steps {
namespace {

namespace fs = std::filesystem;

constexpr const char* saves_folder_name = "saves";

// The base takes no steps, so only its transfers are worth a line.
class BaseObserver final : public JobObserver {
 public:
  explicit BaseObserver(spdlog::logger& log) : log_(log) {}

  spdlog::logger& log() override { return log_; }
  void on_transfer(const std::string& what, int64_t /*bytes_done*/, int64_t bytes_total) override {
    if (std::exchange(transfer_, what) != what) log_.info("{}: {} MiB", what, bytes_total >> 20);
  }

 private:
  spdlog::logger& log_;
  std::string transfer_;
};

// Nothing in it outlives the service.
class Scratch {
 public:
  explicit Scratch(const fs::path& parent) : path_(fs::absolute(parent) / "scratch") {
    fs::remove_all(path_);
    for (const char* part : {"base", "front"}) fs::create_directories(path_ / part);
    fs::permissions(parent, fs::perms::owner_all);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path operator/(const char* part) const { return path_ / part; }

 private:
  fs::path path_;
};

std::unique_ptr<Tokenizer> tokenizer_in(const fs::path& folder) {
  return is_present(folder / "tokenizer.json") ? std::make_unique<Tokenizer>(folder) : nullptr;
}

BaseFacts facts_of(const ResidentBase& base, const Tokenizer* tokenizer) {
  const JobModel& model = base.model();
  return {{base.setup().settings.model_name_or_path, base.location(), vocabulary_size_of(model.config),
           base.max_length(), base.workload().tenants.max_rank},
          model.weights->model_fingerprint(),
          stop_ids(model.sources.model, tokenizer),
          tokenizer != nullptr,
          [&base](const LoraShape& shape) { return base.adapter_config(shape); }};
}

}  // namespace

fs::path saves_of(const fs::path& folder, const std::string& owner) {
  return folder / saves_folder_name / front::SaveStore::folder_name_of(owner);
}

// Each member may use those above it.
struct StepService::Parts {
  Parts(StepOptions given, spdlog::logger& log)
      : options(std::move(given)),
        observer(log),
        scratch(options.folder),
        base(options.request, options.room, scratch / "base", observer),
        tokenizer(tokenizer_in(base.model().tokenizer_folder())),
        scheduler({base.setup().mesh.ranks(), base.limits(), base.workload().sampler, tokenizer.get(),
                   [this](const LoraShape& shape, bool with_moments) {
                     return base.adapter_tensors(shape, with_moments);
                   }},
                  for_lingering, to_supervisor, board),
        supervisor(options.request, base, scratch / "ranks", to_supervisor, to_scheduler, board, log) {}

  ~Parts() { actors.stop(); }

  const StepOptions options;
  BaseObserver observer;
  const Scratch scratch;
  ResidentBase base;
  const std::unique_ptr<Tokenizer> tokenizer;
  RanksBoard board;

  ActorSystem actors;
  BaseSupervisorAddress to_supervisor;
  PassSchedulerAddress to_scheduler;
  Address<LingeringOver> for_lingering;
  std::optional<Front> front;
  PassScheduler scheduler;
  BaseSupervisor supervisor;
};

StepService::StepService(StepOptions options, spdlog::logger& log,
                         const std::function<void(std::exception_ptr)>& on_failure)
    : parts_(std::make_unique<Parts>(std::move(options), log)) {
  Parts& parts = *parts_;
  parts.actors.spawn(parts.to_scheduler, parts.scheduler, Blocking::yes, on_failure);
  parts.for_lingering = Address<LingeringOver>(parts.to_scheduler);
  parts.actors.spawn(parts.to_supervisor, parts.supervisor, Blocking::yes, on_failure);
  parts.front.emplace(
      FrontOptions{fs::absolute(parts.options.folder) / saves_folder_name, parts.scratch / "front",
                   parts.options.max_models, parts.options.check_room},
      facts_of(parts.base, parts.tokenizer.get()), WorkAddress(parts.to_scheduler),
      [&parts] { return parts.board.read(); }, parts.actors, on_failure, log);
  parts.to_supervisor.send(troupe::message::Start{});
}

StepService::~StepService() = default;

CallAddress StepService::address() const { return parts_->front->address(); }

}  // namespace troupe::steps
