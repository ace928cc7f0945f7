#include "actors/rank/rank.hpp"

#include <nlohmann/json.hpp>

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/rank/adapter_owner.hpp"
#include "actors/rank/broadcaster.hpp"
#include "actors/rank/checkpointer.hpp"
#include "actors/rank/communicator.hpp"
#include "actors/rank/compute.hpp"
#include "actors/rank/drivers/completion_driver.hpp"
#include "actors/rank/drivers/policy_driver.hpp"
#include "actors/rank/drivers/prediction_driver.hpp"
#include "actors/rank/drivers/preference_driver.hpp"
#include "actors/rank/drivers/remote_driver.hpp"
#include "actors/rank/hook_runner.hpp"
#include "actors/rank/loader.hpp"
#include "actors/rank/optimizer.hpp"
#include "actors/rank/shard_owner.hpp"
#include "actors/rank/trainer.hpp"
#include "comm/call_check.hpp"
#include "comm/link_check.hpp"
#include "core/device_error.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "kernels/self_check.hpp"
#include "model/families/families.hpp"
#include "model/objectives/objectives.hpp"
#include "model/objectives/tenant_losses.hpp"
#include "model/plan/traffic.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {
namespace {

// A mebibyte from each member, which is enough for NCCL to use the protocol that gradients get.
constexpr int64_t gpu_link_test_elements = 1 << 18;

RowOrder open_rows(const control::Assignment& assignment, const Settings& settings) {
  std::vector<TokenStore> stores;
  stores.reserve(assignment.stores.size());
  for (const int descriptor : assignment.stores)
    stores.emplace_back(File::duplicate(descriptor, "the tokenised dataset"));
  return {settings, std::move(stores), assignment.workload.trains};
}

// A language model that predicts only samples, so its objective never runs.
Objective objective_for(const control::Assignment& assignment, const Settings& settings) {
  if (assignment.workload.tenants.max_rank > 0) return tenant_losses;
  return assignment.predicts && assignment.workload.sampler.sequences == 0 ? yield_scores
                                                                           : objective_of(settings);
}

}  // namespace

class Rank::Parts {
 public:
  Parts(const control::Assignment& assignment, const Backend& backend, RankOptions options)
      : options_(std::move(options)),
        settings_(parse_settings(assignment.settings)),
        mesh_(settings_),
        schedule_(settings_, assignment.workload),
        config_(Json::parse(assignment.model_config), "config.json"),
        plan_(make_model(config_, decode_adapter(assignment.adapter),
                         options_.objective ? options_.objective : objective_for(assignment, settings_)),
              settings_, assignment.workload, options_.rank),
        kernels_(backend.kernels),
        enqueueing_blocks_(backend.is_gpu ? Blocking::yes : Blocking::no),
        actors_(options_.before_message) {
    if (!options_.hooks.empty())
      hook_runner_.emplace(options_.hooks, assignment.resumption.updates.loss_scale, plan_,
                           axis(GroupKind::world), backend.device, new_stream(backend.device, "hooks"),
                           directory_);
    check_calls(list_calls(), axis(GroupKind::world), backend.rendezvous);
    connect_groups(backend);
    Stream& compute_stream = new_stream(backend.device, "compute");
    prepare_kernels(assignment, backend, compute_stream);
    build_input(assignment, backend);
    build_model(assignment, backend, compute_stream);
    load_weights(assignment, !make_driver(assignment));
    trainer_.emplace(settings_, *driver_, plan_, hook_runner_ ? std::ssize(hook_runner_->calls()) : 0,
                     assignment.resumption, assignment.rows_are_fed, directory_, options_.on_report,
                     outcome_.setter());
    backend.rendezvous.meet("loaded", options_.rank, mesh_.ranks());
    spawn_actors();
  }

  // Streams touch every actor's memory and send to its address, so they go after the actors stop and
  // before anything else does.
  ~Parts() {
    for (const std::unique_ptr<Group>& group : groups_) group->abort();
    actors_.stop();
    streams_.clear();
  }

  control::Ready memory() const {
    MemoryUse use = shard_owner_->memory().use();
    (settings_.offloads_state() ? use.offloaded : use.optimizer) += optimizer_->state().bytes();
    use.optimizer += plan_.adapter_pool_bytes();
    use.activations = compute_->activation_bytes();
    use.offloaded += compute_->offloaded_bytes();
    return use;
  }

  control::Finished run() {
    directory_.trainer.send(message::Start{});
    if (const std::exception_ptr error = outcome_.wait()) std::rethrow_exception(error);
    return {trainer_->exported(), kernels_.slow_calls() - slow_calls_in_set_up_};
  }

  void obey(const control::Order& order) const {
    if (const auto* stop = std::get_if<control::StopAfter>(&order)) return directory_.trainer.send(*stop);
    if (const auto* fed = std::get_if<control::Fed>(&order)) return directory_.trainer.send(*fed);
    if (const auto* next = std::get_if<control::AfterEvaluation>(&order))
      return directory_.trainer.send(*next);
    if (const auto* scored = std::get_if<control::Scored>(&order)) return directory_.trainer.send(*scored);
    if (const auto* tenant = std::get_if<control::TenantOrder>(&order))
      return directory_.trainer.send(*tenant);
    if (const auto* take = std::get_if<control::TakeSnapshot>(&order)) return directory_.trainer.send(*take);
    directory_.trainer.send(std::get<control::Pause>(order));
  }

 private:
  void spawn_actors() {
    const ActorSystem::OnFailure tell_trainer = [this](const std::exception_ptr& error) {
      directory_.trainer.send(message::Failure{error});
    };
    actors_.spawn(directory_.trainer, *trainer_,
                  plan_.training.tape.needs.rows.is_given ? Blocking::yes : Blocking::no, outcome_.setter());
    if (loader_) actors_.spawn(directory_.loader, *loader_, Blocking::yes, tell_trainer);
    actors_.spawn(directory_.broadcaster, *broadcaster_, enqueueing_blocks_, tell_trainer);
    actors_.spawn(directory_.compute, *compute_, enqueueing_blocks_, tell_trainer);
    actors_.spawn(directory_.shard_owner, *shard_owner_, enqueueing_blocks_, tell_trainer);
    actors_.spawn(directory_.optimizer, *optimizer_, enqueueing_blocks_, tell_trainer);
    actors_.spawn(directory_.checkpointer, *checkpointer_, Blocking::yes, tell_trainer);
    if (adapter_owner_) actors_.spawn(directory_.adapter_owner, *adapter_owner_, Blocking::yes, tell_trainer);
    for (auto& [id, communicator] : communicators_)
      actors_.spawn(directory_.communicators[id], communicator, enqueueing_blocks_, tell_trainer);
    if (hook_runner_) {
      actors_.spawn(directory_.hook_runner, *hook_runner_, Blocking::yes, tell_trainer);
      directory_.hook_runner.send(message::Start{});
    }
  }

  bool has_tenants() const { return plan_.tenants.max_rank > 0; }
  Axis axis(GroupKind kind) const { return mesh_.axis(kind, options_.rank); }
  Stream& new_stream(Device& device, std::string name) {
    return *streams_.emplace_back(device.make_stream(std::move(name)));
  }

  // visit(the group, the call), in the order of a training round and then of an evaluation.
  void for_each_call(const std::function<void(const GroupSpec&, const Collective&)>& visit) const {
    const auto visit_program = [&](const Program& program) {
      for (const Plan* plan : {&program.earlier, &program.last}) {
        for (const PlannedCall& planned : planned_calls(program.tape, *plan, plan_.sharding))
          visit(mesh_.group(planned.group, options_.rank), planned.call);
      }
    };
    if (plan_.counting) visit_program(*plan_.counting);
    visit_program(plan_.training);
    if (hook_runner_) {
      for (const HookRunner::Call& call : hook_runner_->calls())
        visit(hook_runner_->groups()[call.group], call.call);
    }
    visit_program(plan_.evaluation);
    if (plan_.sampling) visit_program(*plan_.sampling);
  }

  CallList list_calls() const {
    CallList list;
    for_each_call([&](const GroupSpec& group, const Collective& call) { list.add(group, call); });
    return list;
  }

  // Custom groups follow in the order of their first calls, on which the ranks were found to agree.
  void connect_groups(const Backend& backend) {
    for (const GroupKind kind : mesh_.kinds()) connect({kind}, mesh_.group(kind, options_.rank), backend);
    for (int index = 0; hook_runner_ && index < std::ssize(hook_runner_->groups()); ++index)
      connect({GroupKind::custom, index}, hook_runner_->groups()[index], backend);
  }

  void connect(GroupId id, const GroupSpec& spec, const Backend& backend) {
    if (spec.size() == 1) return;
    Group& group = *groups_.emplace_back(backend.connect(id.kind, spec));
    const bool on_host = id.kind == GroupKind::batch;
    Device& device = on_host ? backend.host : backend.device;
    Stream& stream = new_stream(device, spec.name + " group");
    LinkCheck check{.deadline = std::chrono::seconds(settings_.link_test_timeout),
                    .all_to_all = id.kind == GroupKind::sequence || id.kind == GroupKind::custom};
    if (backend.is_gpu && !on_host) {
      check.largest = gpu_link_test_elements;
      for_each_call([&](const GroupSpec& user, const Collective& call) {
        if (user == spec) check.planned.push_back(call);
      });
    }
    check_links(group, spec, device, stream, check);
    if (on_host) {
      batch_link_ = {&group, &stream};
    } else {
      communicators_.try_emplace(id, id, group, stream, directory_);
    }
  }

  // It comes before the model's memory is allocated, in which the self-check has room for operands of real
  // size.
  void prepare_kernels(const control::Assignment& assignment, const Backend& backend, Stream& stream) {
    SampleChoice choice{settings_.dtype()};
    for (const Program* program : plan_.programs()) {
      for_each_largest_call(program->tape, [&](const KernelCall& call) {
        choice.has_delta_net |= std::holds_alternative<kernel::DeltaRule>(call) ||
                                std::holds_alternative<kernel::DeltaSteps>(call);
      });
    }
    const auto compare = [&](bool wanted) {
      return wanted ? compare_with_host({backend.device, backend.kernels},
                                        {backend.host, backend.host_kernels}, choice)
                    : std::nullopt;
    };
    const Trial trial{
        "troupe's plain kernels",
        std::string(name_of(choice.dtype)) + (choice.has_delta_net ? " with the delta rule" : ""), false};
    if (const Defect defect =
            backend.trials != nullptr ? backend.trials->find_defect(trial, compare) : std::nullopt) {
      throw FailedSelfCheck(
          "GPU {} failed its self-check: {}. Run `troupe doctor`, choose another GPU, or train with "
          "--use_cpu",
          assignment.gpu.value_or(0), *defect);
    }
    for (const Program* program : plan_.programs())
      for_each_largest_call(program->tape,
                            [&](const KernelCall& call) { backend.kernels.prepare(stream, call); });
    slow_calls_in_set_up_ = kernels_.slow_calls();
  }

  void build_input(const control::Assignment& assignment, const Backend& backend) {
    const BatchLayout layout = plan_.batch_layout(plan_.training);
    if (axis(GroupKind::batch).index == 0)
      loader_.emplace(has_tenants() ? std::nullopt : std::optional(open_rows(assignment, settings_)),
                      mesh_.replica(options_.rank), layout, plan_.batch_layout(plan_.evaluation),
                      RandomKey(settings_.seed), directory_);
    broadcaster_.emplace(layout, axis(GroupKind::sequence), batch_link_, backend.device,
                         new_stream(backend.device, "copy"), directory_);
  }

  void build_model(const control::Assignment& assignment, const Backend& backend, Stream& compute_stream) {
    Device& device = backend.device;
    const bool offloads = settings_.offloads_state();
    Stream& shard_stream = new_stream(device, "shard owner");
    shard_owner_.emplace(plan_, device, backend.kernels, shard_stream,
                         offloads ? new_stream(device, "upload") : shard_stream, directory_);
    const Optimizer::Processor decider{device, backend.kernels, new_stream(device, "optimizer")};
    optimizer_.emplace(settings_, plan_, shard_owner_->memory().optimizer_shares(),
                       assignment.resumption.updates, decider,
                       offloads ? Optimizer::Processor{backend.host, backend.host_kernels,
                                                       new_stream(backend.host, "host optimizer")}
                                : decider,
                       directory_);
    compute_.emplace(plan_, optimizer_->loss_scale(), device, backend.kernels, compute_stream,
                     plan_.training.arena.host > 0 ? &new_stream(device, "activation offload") : nullptr,
                     directory_);
    checkpointer_.emplace(plan_.training.tape.parameters, assignment, schedule_.steps(),
                          axis(GroupKind::world), backend.rendezvous, device,
                          new_stream(device, "checkpointer"),
                          options_.progress != nullptr ? *options_.progress : unwatched_, directory_);
    if (!assignment.snapshot_buffers.empty())
      checkpointer_->lay_out_snapshots(optimizer_->state().counted_states());
    if (has_tenants())
      adapter_owner_.emplace(plan_, mesh_, options_.rank, assignment.saving_folder, device, backend.kernels,
                             new_stream(device, "adapter owner"), directory_, options_.on_report);
  }

  // Returns whether the driver needs the starting weights first. It then has the checkpoint loaded later.
  bool make_driver(const control::Assignment& assignment) {
    const auto context = [&] {
      return DriverContext{
          settings_,         schedule_,         plan_, assignment, open_rows(assignment, settings_),
          mesh_.data_size(), options_.on_report};
    };
    if (options_.make_driver) {
      driver_ = options_.make_driver(schedule_, assignment.resumption);
    } else if (has_tenants()) {
      driver_ = std::make_unique<RemoteDriver>();
    } else if (assignment.predicts && plan_.sampling) {
      driver_ = std::make_unique<CompletionDriver>(context());
    } else if (assignment.predicts) {
      driver_ = std::make_unique<PredictionDriver>(schedule_);
    } else if (settings_.goal() == Goal::sft) {
      driver_ = std::make_unique<SupervisedDriver>(settings_, schedule_, assignment.resumption);
    } else if (settings_.goal() == Goal::grpo) {
      driver_ = std::make_unique<PolicyDriver>(context());
    } else {
      auto driver = std::make_unique<PreferenceDriver>(context(), [this, assignment] {
        if (assignment.resumption.has_state()) load_weights(assignment, true);
      });
      const bool is_preparing = driver->is_preparing();
      driver_ = std::move(driver);
      return is_preparing;
    }
    return false;
  }

  // No round may be in flight.
  void load_weights(const control::Assignment& assignment, bool resumes) {
    std::vector<StateSlices> states = optimizer_->state().own_states();
    states.push_back({weights_state, shard_owner_->memory().weights_to_load()});
    std::optional<StartingWeights> start;
    checkpointer_->load(states, resumes, [&]() -> StartingWeights& {
      if (start) return *start;
      return start.emplace(config_, plan_.training.tape.parameters,
                           WeightSources{assignment.model_folder, assignment.adapter_folder, settings_.seed,
                                         assignment.new_head, assignment.model_files,
                                         assignment.adapter_files, static_cast<int>(assignment.threads)});
    });
  }

  const RankOptions options_;
  const Settings settings_;
  const Mesh mesh_;
  const StepSchedule schedule_;
  const ModelConfig config_;
  const RankPlan plan_;
  const Kernels& kernels_;
  int64_t slow_calls_in_set_up_ = 0;
  const Blocking enqueueing_blocks_;  // A GPU's launches wait once its driver's queue is full.

  StateProgress unwatched_;
  Outcome outcome_;
  ActorSystem actors_;
  Directory directory_;

  std::vector<std::unique_ptr<Group>> groups_;
  Broadcaster::Link batch_link_;
  std::map<GroupId, Communicator> communicators_;
  std::optional<Loader> loader_;
  std::optional<Broadcaster> broadcaster_;
  std::optional<Compute> compute_;
  std::optional<ShardOwner> shard_owner_;
  std::optional<Optimizer> optimizer_;
  std::optional<Checkpointer> checkpointer_;
  std::optional<AdapterOwner> adapter_owner_;
  std::optional<HookRunner> hook_runner_;
  std::unique_ptr<Driver> driver_;
  std::optional<Trainer> trainer_;
  std::vector<std::unique_ptr<Stream>> streams_;
};

Rank::Rank(const control::Assignment& assignment, const Backend& backend, RankOptions options)
    : parts_(std::make_unique<Parts>(assignment, backend, std::move(options))) {}

Rank::~Rank() = default;

control::Ready Rank::memory() const { return parts_->memory(); }

control::Finished Rank::run() { return parts_->run(); }

void Rank::obey(const control::Order& order) const { parts_->obey(order); }

}  // namespace troupe
