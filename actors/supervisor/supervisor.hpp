// Owns one job: it prepares it, starts and watches its ranks, starts them again after a failure or when its
// devices change, and publishes the model. It alone decides to stop. It runs on machine 0, and reaches other
// machines through their node agents.
//
//   preparing -> gathering -> running       Between two attempts it gathers what each machine has left, and
//                 ^     |      ^    |       may have a snapshot written to the disk.
//                 |     v      |    |
//                 |    writing-+    |
//                 +-----------------+
#pragma once

#include <atomic>
#include <set>

#include "actors/supervisor/arrangement.hpp"
#include "actors/supervisor/failures/rank_watch.hpp"
#include "actors/supervisor/failures/retries.hpp"
#include "actors/supervisor/machines/machine.hpp"
#include "actors/supervisor/machines/remote_nodes.hpp"
#include "actors/supervisor/objective_keeper.hpp"
#include "actors/supervisor/predictions.hpp"
#include "actors/supervisor/rank_board.hpp"
#include "actors/supervisor/snapshot_keeper.hpp"
#include "actors/supervisor/stragglers.hpp"
#include "job/output/best_model.hpp"
#include "job/output/final_model.hpp"
#include "job/output/history.hpp"
#include "job/output/output_folder.hpp"
#include "job/output/pending_saves.hpp"
#include "job/output/trace_file.hpp"
#include "job/trackers/trackers.hpp"

namespace troupe {

// Its handlers block, and must all run on one thread that outlasts the ranks.
class Supervisor {
 public:
  // `on_success` is called once the model is published. Any failure is thrown from a handler.
  Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
             std::function<void(JobResult)> on_success);

  void on(message::Start);
  void on(const message::RankSaid& said);
  void on(const message::RankEnded& ended);
  void on(const message::MachineSaid& said);
  void on(message::MachineSilent silent);
  void on(message::RendezvousOver);
  void on(message::Beat);
  void on(message::GraceOver over);
  void on(message::RowsFed);
  void on(message::RewardsReady);
  void on(message::Stop);
  void on(message::Finish finish);
  void on(const message::Resize& resize);

  // From the observer's on_claimed on.
  const PreparedJob& job() const { return *job_; }

  // After the last message: tells the node agents how the job ended, and the user how to go on.
  void conclude(const std::exception_ptr& error);

 private:
  using Kind = PostMortem::Kind;

  // An elastic job then starts on the machines that have joined, if they are enough.
  static constexpr std::chrono::seconds wait_for_all{60};

  enum class Phase { preparing, gathering, writing, running };

  // How far the current attempt has come.
  struct Attempt {
    std::unique_ptr<RankWatch> watch;
    History history;
    PendingSaves saves;
    Predictions predictions;
    Stragglers stragglers;
    RankBoard board;
    bool exporting = false;
    bool pausing = false;       // Some rank has yet to answer a Pause.
    bool finishing = false;     // The ranks are to end the job early.
    bool winding_down = false;  // They have been told to save and stop.
    int64_t slow_calls = 0;
    int64_t paused = 0;
    int64_t rounds_begun = 0;  // By the furthest rank that has paused.
    int64_t finished = 0;
    int64_t ended = 0;
  };

  // What a regrouping has to go on. It lasts until the next attempt starts.
  struct Regrouping {
    std::optional<PostMortem> post_mortem;  // Of an attempt that failed, until that has been judged.
    std::string failure;
    std::set<int64_t> awaited;            // The machines that have yet to answer.
    std::optional<PendingSaves> writing;  // The checkpoint that a snapshot is becoming.
    std::string write_error;
    int64_t beats = 0;  // Since the machines were last asked.
  };

  // supervisor.cpp: the job's start, steering and end
  void claim_output();
  void prepare();
  void launch();
  void ask_for_rows();
  void stop_if_starved();
  void finish_if_due();
  void pause();
  void wind_down();
  std::exception_ptr reason_to_stop() const;
  void publish();
  void succeed();
  JobResult result() const;

  // supervisor_machines.cpp: the machines' coming and going
  void refuse_at_rendezvous(std::string reason);
  void prepare_if_enough_joined();
  void launch_if_all_prepared();
  void hear_from_stranger(int64_t peer, const machines::Report& report);
  void hear_from(int64_t /*machine*/, const machines::Join& /*join*/) {}
  void hear_from(int64_t machine, const machines::Prepared& prepared);
  void hear_from(int64_t machine, const machines::FromRank& said);
  void hear_from(int64_t machine, const machines::RankGone& gone);
  void hear_from(int64_t machine, machines::StopRequested);
  void hear_from(int64_t machine, const machines::End& end);
  void give_up_stuck_machine();
  void lose_machine(int64_t machine, const std::exception_ptr& error);
  void tell_machine(int64_t machine, const machines::Order& order);
  void tell(int64_t rank, const control::Order& order);
  void tell_all(const control::Order& order);

  // supervisor_attempts.cpp: from one attempt to the next
  void regroup_when_safe();
  void regroup_after_failure();
  void regroup();
  void end_with(const std::exception_ptr& error);
  void hear_from(int64_t machine, const machines::Offer& offer);
  void hear_from(int64_t machine, const machines::SnapshotMoved& moved);
  void note_answer(int64_t machine);
  void on_gathered();
  void judge_failure();
  void leave_out(const Place& place, const std::string& reason, Kind kind);
  void rearrange();
  const Snapshot* unsaved_snapshot() const;
  void write_snapshot(const Snapshot& snapshot);
  void on_written();
  const Snapshot* sound_snapshot();
  void go_on(std::optional<int64_t> verified_step = {});
  void start_ranks(const std::optional<Checkpoint>& checkpoint, const Snapshot* snapshot);
  void take_up(const Checkpoint& checkpoint);
  void take_up(const Snapshot& snapshot);
  void fill_board();

  // supervisor_reports.cpp: what ranks say, beyond what RankWatch takes
  void report_stragglers();
  void hear_rank(int64_t rank, const control::Report& report);
  void hear(int64_t rank, const control::GetKey& get);
  void hear(int64_t rank, const control::Pulse& pulse);
  void hear(int64_t rank, const control::Ready& memory);
  void hear(int64_t rank, const control::StepDone& step);
  void hear(int64_t rank, const control::EvaluationDone& evaluation);
  void hear(int64_t rank, const control::Predicted& predicted);
  void hear(int64_t rank, const control::Completed& completed);
  void hear(int64_t /*rank*/, const control::References& references) { objective_->hear(references); }
  void hear(int64_t /*rank*/, control::ReferenceProgress progress) { objective_->hear(progress); }
  void hear(int64_t /*rank*/, const control::Generation& generation) { objective_->hear(generation); }
  void hear(int64_t rank, const control::Note& note);
  void hear(int64_t rank, const control::Traced& traced);
  void hear(int64_t rank, const control::Saving& saving);
  void hear(int64_t rank, const control::Saved& saved);
  void hear(int64_t rank, control::Paused paused);
  void hear(int64_t rank, control::Finished finished);
  void hear(int64_t rank, const control::Failed& failed);
  template <class Other>
  void hear(int64_t /*rank*/, const Other& /*report*/) {}

  bool trains() const { return request_.task == JobTask::train; }
  bool is_elastic() const { return trains() && setup_->settings.is_elastic(); }
  int64_t ranks() const { return std::ssize(start_.machines); }
  bool is_everyone(int64_t count) const { return count == ranks(); }
  bool is_current(int64_t attempt) const { return phase_ == Phase::running && attempt == start_.attempt; }
  // Whether the ranks take orders.
  bool are_ready() const { return phase_ == Phase::running && attempt_->watch->all_are_ready(); }
  bool have_finished() const { return phase_ == Phase::running && is_everyone(attempt_->finished); }
  std::string moment() const;

  const JobRequest& request_;
  JobObserver& observer_;
  const SupervisorAddress& self_;
  const std::function<void(JobResult)> on_success_;

  std::optional<JobSetup> setup_;
  std::optional<OutputFolder> output_;
  std::optional<CheckpointStore> checkpoints_;
  std::optional<Checkpoint> source_;  // The checkpoint to resume from, until the first attempt takes it.
  std::optional<RemoteNodes> remote_nodes_;
  std::chrono::steady_clock::time_point rendezvous_begun_;
  bool has_waited_for_all_ = false;
  std::optional<std::string> refusal_;  // Held until the other machines join, so that they hear it too.
  std::optional<PreparedJob> job_;
  std::optional<ObjectiveKeeper> objective_;
  std::optional<FinalModel> final_model_;
  std::optional<BestModel> best_;
  std::optional<TraceFile> trace_;
  std::optional<Trackers> trackers_;
  std::optional<SnapshotKeeper> snapshots_;

  Phase phase_ = Phase::preparing;
  DevicePool devices_;
  std::map<int64_t, machines::Offer> offers_;  // By machine, for the current attempt.
  std::set<int64_t> leaving_;                  // Machines that have asked to go.
  std::vector<Place> places_;                  // By rank.
  std::optional<int64_t> resize_;              // The number of one that the observer has yet to hear of.
  bool wants_regroup_ = false;
  std::optional<Regrouping> regrouping_;
  std::exception_ptr ending_;  // The job ends with this, once its snapshot is on the disk.

  std::optional<Retries> retries_;
  std::vector<control::Note> notes_;
  machines::StartRanks start_;  // Of the current attempt.
  bool stopping_ = false;
  std::optional<int64_t> finish_step_;  // The job is to end early, with a model of at least this step.
  bool succeeded_ = false;
  bool starved_ = false;                       // The job is stopping because the fed rows ended early.
  std::optional<std::string> reward_failure_;  // It is stopping because of this.
  std::optional<Attempt> attempt_;
  std::optional<Machine> machine_;
  std::atomic<bool> beat_waiting_ = false;
  std::optional<Metronome> metronome_;
};

}  // namespace troupe
