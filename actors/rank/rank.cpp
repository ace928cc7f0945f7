#include "actors/rank/rank.hpp"

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/rank/broadcaster.hpp"
#include "actors/rank/checkpointer.hpp"
#include "actors/rank/communicator.hpp"
#include "actors/rank/compute.hpp"
#include "actors/rank/loader.hpp"
#include "actors/rank/optimizer.hpp"
#include "actors/rank/shard_owner.hpp"
#include "actors/rank/trainer.hpp"
#include "comm/link_check.hpp"
#include "model/families.hpp"

namespace troupe {
namespace {

// A mebibyte from each member, which is enough for NCCL to use the protocol that gradients get.
constexpr int64_t gpu_link_test_elements = 1 << 18;

Programs build_programs(const control::Assignment& assignment, DType dtype, Axis tensor,
                        const Sharding& sharding) {
  const Model model =
      make_model(ModelConfig::read(std::filesystem::path(assignment.model_folder) / "config.json"));
  return {build_program(model, {Purpose::training, tensor, assignment.train_capacity, dtype}, sharding),
          build_program(model, {Purpose::evaluation, tensor, assignment.eval_capacity, dtype}, sharding)};
}

RowOrder open_rows(const control::Assignment& assignment, const Settings& settings) {
  std::vector<TokenStore> stores;
  stores.reserve(assignment.stores.size());
  for (const int descriptor : assignment.stores)
    stores.emplace_back(File::duplicate(descriptor, "the tokenised dataset"));
  return {settings, std::move(stores)};
}

}  // namespace

class Rank::Parts {
 public:
  Parts(const control::Assignment& assignment, const Backend& backend, RankOptions options)
      : options_(std::move(options)),
        settings_(parse_settings(assignment.settings)),
        mesh_(settings_),
        timetable_(settings_, mesh_, assignment.train_rows, assignment.eval_rows),
        sharding_(settings_.zero_stage, axis(GroupKind::data), axis(GroupKind::tensor)),
        programs_(build_programs(assignment, settings_.dtype(), axis(GroupKind::tensor), sharding_)),
        communicators_block_(backend.is_gpu ? Blocking::yes : Blocking::no),
        actors_(options_.before_message) {
    connect_groups(backend);
    build_input(assignment, backend);
    build_model(assignment, backend);
    trainer_.emplace(settings_, timetable_, programs_, directory_, options_.on_round, outcome_.setter());
  }

  // Streams touch every actor's memory and send to its address, so they go after the actors stop and
  // before anything else does.
  ~Parts() {
    for (const std::unique_ptr<Group>& group : groups_) group->abort();
    actors_.stop();
    streams_.clear();
  }

  control::Ready memory() const {
    return {shard_owner_->resident_bytes(Lent::weights), shard_owner_->resident_bytes(Lent::gradient),
            optimizer_->state_bytes(), shard_owner_->slot_bytes(), compute_->activation_bytes()};
  }

  void run() {
    const ActorSystem::OnFailure tell_trainer = [this](const std::exception_ptr& error) {
      directory_.trainer.send(message::Failure{error});
    };
    actors_.spawn(directory_.trainer, *trainer_, Blocking::no, outcome_.setter());
    if (loader_) actors_.spawn(directory_.loader, *loader_, Blocking::yes, tell_trainer);
    actors_.spawn(directory_.broadcaster, *broadcaster_, Blocking::no, tell_trainer);
    actors_.spawn(directory_.compute, *compute_, Blocking::no, tell_trainer);
    actors_.spawn(directory_.shard_owner, *shard_owner_, Blocking::no, tell_trainer);
    actors_.spawn(directory_.optimizer, *optimizer_, Blocking::no, tell_trainer);
    actors_.spawn(directory_.checkpointer, *checkpointer_, Blocking::yes, tell_trainer);
    for (auto& [kind, communicator] : communicators_)
      actors_.spawn(directory_.communicators[kind], communicator, communicators_block_, tell_trainer);
    directory_.trainer.send(message::Start{});
    if (const std::exception_ptr error = outcome_.wait()) std::rethrow_exception(error);
  }

 private:
  Axis axis(GroupKind kind) const { return mesh_.axis(kind, options_.rank); }
  Stream& new_stream(Device& device, std::string name) {
    return *streams_.emplace_back(device.make_stream(std::move(name)));
  }

  // Every rank connects its groups in this order.
  void connect_groups(const Backend& backend) {
    for (const GroupKind kind : {GroupKind::world, GroupKind::tensor, GroupKind::data, GroupKind::batch}) {
      const GroupSpec spec = mesh_.group(kind, options_.rank);
      if (spec.size() == 1) continue;
      Group& group = *groups_.emplace_back(backend.connect(kind, spec));
      const bool on_host = kind == GroupKind::batch;
      Device& device = on_host ? backend.host : backend.device;
      Stream& stream = new_stream(device, spec.name + " group");
      const int64_t largest = backend.is_gpu && !on_host ? gpu_link_test_elements : 0;
      check_links(group, spec, device, stream, {largest, std::chrono::seconds(settings_.link_test_timeout)});
      if (on_host) {
        batch_link_ = {&group, &stream};
      } else {
        communicators_.try_emplace(kind, kind, group, stream, directory_);
      }
    }
  }

  void build_input(const control::Assignment& assignment, const Backend& backend) {
    const BatchLayout layout(assignment.train_capacity.widened(assignment.eval_capacity));
    if (axis(GroupKind::batch).index == 0)
      loader_.emplace(open_rows(assignment, settings_), timetable_, axis(GroupKind::data), layout,
                      directory_);
    broadcaster_.emplace(layout, batch_link_, backend.device, new_stream(backend.device, "copy"), directory_);
  }

  void build_model(const control::Assignment& assignment, const Backend& backend) {
    Device& device = backend.device;

    shard_owner_.emplace(programs_, sharding_, device, backend.kernels, new_stream(device, "shard owner"),
                         directory_);
    optimizer_.emplace(settings_, programs_, shard_owner_->optimizer_shares(), device, backend.kernels,
                       new_stream(device, "optimizer"), directory_);
    compute_.emplace(programs_, optimizer_->loss_scale(), device, backend.kernels,
                     new_stream(device, "compute"), directory_);
    checkpointer_.emplace(programs_.training.tape.parameters, assignment.export_folder, device,
                          new_stream(device, "checkpointer"), directory_);
    checkpointer_->load(assignment.model_folder, shard_owner_->resident_weights());
    checkpointer_->load(assignment.model_folder, optimizer_->own_masters());
  }

  const RankOptions options_;
  const Settings settings_;
  const Mesh mesh_;
  const Timetable timetable_;
  const Sharding sharding_;
  const Programs programs_;
  const Blocking communicators_block_;

  Outcome outcome_;
  ActorSystem actors_;
  Directory directory_;

  std::vector<std::unique_ptr<Group>> groups_;
  Broadcaster::Link batch_link_;
  std::map<GroupKind, Communicator> communicators_;
  std::optional<Loader> loader_;
  std::optional<Broadcaster> broadcaster_;
  std::optional<Compute> compute_;
  std::optional<ShardOwner> shard_owner_;
  std::optional<Optimizer> optimizer_;
  std::optional<Checkpointer> checkpointer_;
  std::optional<Trainer> trainer_;
  std::vector<std::unique_ptr<Stream>> streams_;
};

Rank::Rank(const control::Assignment& assignment, const Backend& backend, RankOptions options)
    : parts_(std::make_unique<Parts>(assignment, backend, std::move(options))) {}

Rank::~Rank() = default;

control::Ready Rank::memory() const { return parts_->memory(); }

void Rank::run() { parts_->run(); }

}  // namespace troupe
