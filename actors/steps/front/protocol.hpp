// The messages between the desk, the models, the samplers and the save store, and what those actors share.
#pragma once

#include <atomic>

#include "actors/steps/front.hpp"
#include "actors/steps/front/limits.hpp"
#include "actors/steps/front/names.hpp"

namespace troupe::steps::front {

using Cause = reply::Refusal::Cause;
using Time = std::chrono::steady_clock::time_point;

// A name in the scratch folder. The store removes the file when the last copy has gone.
using ScratchFile = std::shared_ptr<const std::filesystem::path>;

// An adapter in a file that nobody changes. Without a file it is new, or the base alone.
struct Weights {
  LoraShape shape;
  int64_t updates = 0;
  ScratchFile file;
};

struct ModelStatus {
  std::optional<LoraShape> shape;
  bool has_opened = false;
  int64_t updates = 0;
  std::optional<double> loss;
  std::string problem;
};

// A model or a sampler, and whose it is.
struct Source {
  std::string owner;
  std::string id;
};

namespace message {

// To a model or a sampler.
struct WorkDone {
  AdapterId adapter = 0;
  int64_t ticket = 0;
  work::Result result;
};
struct End {};

// To a model. Begin comes first, and no number comes twice.
struct Begin {
  decltype(request::OpenModel::from) from;
};
struct Use {
  int64_t number = 0;
  decltype(request::UseModel::what) what;
  bool completes_call = false;
};
struct RefuseEarly {  // The requests that wait behind a gap.
  std::string reason;
};
struct Loaded {
  std::variant<reply::Refusal, Weights> outcome;
};
struct LastSave {
  std::string path;  // Empty if there is none.
};

// To a sampler.
struct Draw {
  int64_t number = 0;
  work::Sample sample;
  std::optional<int64_t> scored;  // How many of the prompt's last tokens get a log-probability.
};

// To the desk.
struct Finished {
  std::string source;
  int64_t number = 0;
  reply::Result result;
  std::optional<ModelStatus> status;
  Weights for_sampler;  // If the result names a new one.
};
struct SamplerLoaded {
  Call call;  // Of an OpenSampler.
  Loaded loaded;
};
struct Tick {
  Time due;
};

// To the save store, which calls `done` or `answer` on its own thread.
struct Commit {
  std::string owner;
  SavePath path;
  bool overwrites = false;
  Weights weights;
  std::string adapter_config;
  std::function<void(reply::Result)> done;
};
struct Fetch {
  std::string owner;
  std::string path;
  bool needs_moments = false;
  std::function<void(Loaded)> done;
};
struct FindLastSave {
  Source model;
  std::function<void(LastSave)> done;
};
struct Browse {
  Call call;  // Of a FindFiles, ListSaves or DeleteSave.
};
struct Remove {
  std::filesystem::path file;
};

}  // namespace message

using DeskAddress = Address<Call, message::Finished, message::SamplerLoaded, message::Tick>;
using ModelAddress = Address<message::Begin, message::Use, message::RefuseEarly, message::Loaded,
                             message::LastSave, message::WorkDone, message::End>;
using SamplerAddress = Address<message::Draw, message::WorkDone, message::End>;
using StoreAddress =
    Address<message::Commit, message::Fetch, message::FindLastSave, message::Browse, message::Remove>;

// It is filled before the first call, and outlives the actors. Any of them may use it.
struct Context {
  BaseFacts base;
  Limits limits;
  std::filesystem::path scratch;
  spdlog::logger& log;
  WorkAddress scheduler;
  std::function<reply::RanksInfo()> ranks;
  std::function<Time()> now;
  std::function<ModelAddress(Source)> spawn_model;
  std::function<SamplerAddress(Source, Weights)> spawn_sampler;
  DeskAddress desk;
  StoreAddress store;
  std::atomic<int64_t> last_number = 0;

  AdapterId new_adapter() { return ++last_number; }
  std::filesystem::path new_scratch_name() { return scratch / ("save-" + std::to_string(++last_number)); }
  ScratchFile new_scratch_file() {
    return {new std::filesystem::path(new_scratch_name()), [to = store](const std::filesystem::path* file) {
              to.send(message::Remove{*file});
              delete file;
            }};
  }
  void close(AdapterId adapter, const std::string& client) const {
    scheduler.send(Work{adapter, client, work::Close{}, [](const work::Result&) {}});
  }
};

// The end of a message about a model that cannot go on.
inline std::string way_on_from(const std::string& last_save) {
  if (last_save.empty()) return "It has no saved state; create a new model, and save its state now and then";
  return "Its last saved state is " + last_save + "; load that, with its optimizer, to go on";
}

}  // namespace troupe::steps::front
