#include "actors/steps/front.hpp"

#include "actors/actor_system.hpp"
#include "actors/steps/front/client_model.hpp"
#include "actors/steps/front/client_sampler.hpp"
#include "actors/steps/front/desk.hpp"
#include "actors/steps/front/save_store.hpp"

namespace troupe::steps {
namespace {

// Spawns an actor that owns its logic. The desk and such actors share one thread, so this one runs no
// handler, and does not end, before the desk's handler has returned.
template <class Logic, class To, class... Arguments>
To spawn_owned(ActorSystem& actors, const ActorSystem::OnFailure& on_failure, Arguments&&... arguments) {
  struct Owned {
    To self;
    std::optional<Logic> logic;
  };
  const auto owned = std::make_shared<Owned>();
  owned->logic.emplace(std::forward<Arguments>(arguments)..., owned->self);
  actors.spawn(owned->self, *owned->logic, Blocking::no, on_failure, [owned] {
    owned->logic.reset();
    owned->self = {};
  });
  return owned->self;
}

}  // namespace

struct Front::Parts {
  Parts(FrontOptions options, BaseFacts base, spdlog::logger& log)
      : context{std::move(base), {.models_of_owner = options.max_models}, std::move(options.scratch), log},
        store(context, std::move(options.saves), std::move(options.check_room)) {}

  front::Context context;
  front::SaveStore store;
  front::Desk desk{context};
};

Front::Front(FrontOptions options, BaseFacts base, WorkAddress scheduler,
             std::function<reply::RanksInfo()> ranks, ActorSystem& actors,
             const std::function<void(std::exception_ptr)>& on_failure, spdlog::logger& log)
    : parts_(std::make_unique<Parts>(std::move(options), std::move(base), log)) {
  front::Context& context = parts_->context;
  context.scheduler = std::move(scheduler);
  context.ranks = std::move(ranks);
  context.now = [] { return std::chrono::steady_clock::now(); };
  context.spawn_model = [&context, &actors, on_failure](front::Source source) {
    return spawn_owned<front::ClientModel, front::ModelAddress>(actors, on_failure, context,
                                                                std::move(source));
  };
  context.spawn_sampler = [&context, &actors, on_failure](front::Source source, front::Weights weights) {
    return spawn_owned<front::ClientSampler, front::SamplerAddress>(actors, on_failure, context,
                                                                    std::move(source), std::move(weights));
  };
  actors.spawn(context.store, parts_->store, Blocking::yes, on_failure);
  actors.spawn(context.desk, parts_->desk, Blocking::no, on_failure);
}

Front::~Front() = default;

CallAddress Front::address() const { return CallAddress(parts_->context.desk); }

}  // namespace troupe::steps
