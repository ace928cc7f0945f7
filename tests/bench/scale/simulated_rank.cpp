#include "tests/bench/scale/simulated_rank.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "actors/rank/checkpointer.hpp"
#include "comm/call_check.hpp"
#include "comm/control/supervisor_link.hpp"
#include "comm/large_groups.hpp"
#include "comm/tcp/tcp_links.hpp"
#include "config/step_schedule.hpp"
#include "core/metronome.hpp"
#include "core/process.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "model/families/families.hpp"
#include "model/objectives/objectives.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/plan/traffic.hpp"
#include "model/weights/peft.hpp"

namespace troupe::test {
namespace {

constexpr size_t nccl_id_bytes = 128;
constexpr double seconds_of_a_snapshot = 0.1;

control::Pulse pulse_of(bool is_slow) {
  control::Pulse pulse;
  pulse.calls.assign(8,
                     "call 123456, data group, reduce-scatter of 218112000 float32 in grains of 64: queued");
  pulse.pace = Pace{.seconds = Metronome::seconds_in(1), .seconds_running = 0.2};
  for (uint32_t kind = 0; kind < 16; ++kind)
    pulse.pace->kernels.push_back({kind, 4096, is_slow ? 2e-3F : 1e-3F});
  return pulse;
}

class SimulatedRank {
 public:
  SimulatedRank(SupervisorLink& link, int64_t rank, bool uses_tcp)
      : link_(link),
        rank_(rank),
        uses_tcp_(uses_tcp),
        assignment_(link.ask_for_assignment()),
        settings_(parse_settings(assignment_.settings)),
        mesh_(settings_),
        plan_(make_model(ModelConfig(Json::parse(assignment_.model_config), "config.json"),
                         decode_adapter(assignment_.adapter), objective_of(settings_)),
              settings_, assignment_.workload, rank) {}

  bool is_last() const { return rank_ + 1 == mesh_.ranks(); }

  void start() {
    check_calls(list_calls(), mesh_.axis(GroupKind::world, rank_), link_);
    for (const GroupKind kind : mesh_.kinds()) connect(kind, mesh_.group(kind, rank_));
    // Real ranks all read the manifest, each with a core and memory of its own.
    if (rank_ == 0 && !assignment_.resumption.checkpoint.empty())
      Manifest::read(assignment_.resumption.checkpoint);
    for (const int buffer : assignment_.snapshot_buffers)
      PieceWriter::lay_out(File::duplicate(buffer, "a snapshot"), pieces());
    link_.on_steering([this](const control::Order& order) {
      const std::lock_guard lock(mutex_);
      snapshot_ = std::get<control::TakeSnapshot>(order).save;
    });
    meet("loaded");
    link_.report(control::Ready{});
  }

  void train() {
    const StepSchedule schedule(settings_, assignment_.workload);
    auto due = std::chrono::steady_clock::now();
    for (int64_t step = assignment_.resumption.step + 1; step <= schedule.steps(); ++step) {
      std::this_thread::sleep_until(due += simulated_step);
      if (rank_ == 0) link_.report(control::StepDone{step, 1, 1, 1e-4, 4096, 0.25});
      if (step == settings_.save_steps) return save({step});
      if (const std::optional<SaveId> snapshot = snapshot_due_by(step)) take_snapshot(*snapshot);
    }
    link_.get(export_key);
    export_model();
    link_.report(control::Finished{});
  }

 private:
  void meet(const std::string& name) { link_.meet(name, rank_, mesh_.ranks()); }

  CallList list_calls() const {
    CallList list;
    for (const Program* program : {&plan_.training, &plan_.evaluation}) {
      for (const Plan* plan : {&program->earlier, &program->last}) {
        for (const PlannedCall& planned : planned_calls(program->tape, *plan, plan_.sharding))
          list.add(mesh_.group(planned.group, rank_), planned.call);
      }
    }
    return list;
  }

  void connect(GroupKind kind, const GroupSpec& spec) {
    if (spec.size() == 1) return;
    if (uses_tcp_ || kind == GroupKind::batch) {
      swap_parts(spec, std::string(spec.size() * sizeof(TcpListener), 'a'), link_);
      return;
    }
    link_.meet("starting/" + key_of(spec), spec.index, spec.size());
    if (spec.index == 0) return link_.put("nccl/" + key_of(spec), std::string(nccl_id_bytes, 'i'));
    link_.get("nccl/" + key_of(spec));
  }

  std::vector<SavedPiece> pieces() const {
    const Parameters& parameters = plan_.training.tape.parameters;
    std::vector<SavedPiece> pieces;
    for (int unit = 0; unit < std::ssize(parameters.units); ++unit) {
      const Range own = plan_.sharding.counted(parameters.units[unit]);
      for (const Fragment& fragment : parameters.fragments(unit, own, own.size())) {
        for (const char* state : {weights_state, moment_states[0], moment_states[1]})
          pieces.push_back({state, fragment.tensor->name, fragment.box, 0, rank_});
      }
    }
    return pieces;
  }

  control::Saved write(const SaveId& id, const PieceWriter& writer) {
    if (rank_ == 0) link_.report(control::Saving{id, {.updates = id.step}});
    control::Saved saved{id, pieces()};
    for (SavedPiece& piece : saved.pieces) {
      std::vector<float> zeros(piece.box.size());
      piece.checksum = writer.write(piece, View::vector(zeros.data(), DType::f32, piece.box.size()));
    }
    return saved;
  }

  void save(const SaveId& id) {
    const std::filesystem::path folder = std::filesystem::path(assignment_.saving_folder) / id.text();
    std::filesystem::create_directories(folder);
    const control::Saved saved = write(id, PieceWriter(folder, rank_, pieces()));
    meet("saved/" + id.text());
    link_.report(saved);
  }

  // No collective holds simulated ranks in step, so one that has passed the step takes the snapshot anyway.
  std::optional<SaveId> snapshot_due_by(int64_t step) {
    const std::lock_guard lock(mutex_);
    return snapshot_ && snapshot_->step <= step ? std::exchange(snapshot_, std::nullopt) : std::nullopt;
  }

  void take_snapshot(const SaveId& id) {
    control::Saved saved =
        write(id, PieceWriter(File::duplicate(assignment_.snapshot_buffers.at(id.buffer()), "a snapshot")));
    saved.seconds = seconds_of_a_snapshot;
    link_.report(saved);
  }

  // Ranks of several hosts write in turns.
  void export_model() {
    if (rank_ > 0) link_.get(fmt::format("written/export/{}", rank_ - 1));
    link_.put(fmt::format("written/export/{}", rank_), "");
    meet("model/export");
  }

  SupervisorLink& link_;
  const int64_t rank_;
  const bool uses_tcp_;
  const control::Assignment assignment_;
  const Settings settings_;
  const Mesh mesh_;
  const RankPlan plan_;
  std::mutex mutex_;
  std::optional<SaveId> snapshot_;  // Ordered, and yet to be taken.
};

}  // namespace

void run_simulated_rank(const WorkerArguments& arguments, const Environment& environment) {
  tie_to_supervisor(arguments.supervisor);
  SupervisorLink link(arguments.endpoint, arguments.rank);
  std::atomic<bool> is_slow = false;
  const Metronome metronome([&] { link.report(pulse_of(is_slow)); });
  SimulatedRank rank(link, arguments.rank, environment.enabled(tcp_variable));
  is_slow = rank.is_last();
  rank.start();
  rank.train();
  link.await_dismissal();
}

}  // namespace troupe::test
