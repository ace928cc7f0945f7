// Owns one job: it prepares it, starts and watches its ranks, starts them again after a failure or on a safer
// transport, and publishes the model. It alone decides to stop. It runs on machine 0, and reaches the ranks
// of other machines through their node agents.
#pragma once

#include <atomic>
#include <set>

#include "actors/supervisor/key_store.hpp"
#include "actors/supervisor/local_ranks.hpp"
#include "actors/supervisor/objective_keeper.hpp"
#include "actors/supervisor/post_mortem.hpp"
#include "actors/supervisor/predictions.hpp"
#include "actors/supervisor/rank_board.hpp"
#include "actors/supervisor/remote_nodes.hpp"
#include "actors/supervisor/retries.hpp"
#include "actors/supervisor/watchdog.hpp"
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

  // From the observer's on_claimed on.
  const PreparedJob& job() const { return *job_; }

  // After the last message: tells the node agents how the job ended, and the user how to go on.
  void conclude(const std::exception_ptr& error);

 private:
  using Kind = PostMortem::Kind;

  // How far the current attempt has come.
  struct Attempt {
    KeyStore keys;
    Watchdog watchdog;
    History history;
    PendingSaves saves;
    Predictions predictions;
    PostMortem post_mortem;
    RankBoard board;
    std::map<int64_t, std::optional<Trial>> trials;  // By rank.
    bool exporting = false;
    bool finishing = false;  // The ranks have been told to end early.
    int64_t slow_calls = 0;
    int64_t ready = 0;
    int64_t paused = 0;
    int64_t rounds_begun = 0;  // By the furthest rank that has paused.
    int64_t finished = 0;
    int64_t ended = 0;
  };

  void claim_output();
  void refuse_at_rendezvous(std::string reason);
  void prepare();
  void launch();
  void start_ranks(const std::optional<Checkpoint>& checkpoint);
  void take_up(const Checkpoint& checkpoint);
  void fill_board();
  void ask_for_rows();
  void stop_if_starved();
  void finish_if_due();
  void publish();
  void succeed();
  JobResult result() const;
  void note(Kind kind, std::string text, Trial trial = {});
  // If the rank is running a kernel trial, the finding is blamed on that trial.
  void note_of_rank(int64_t rank, Kind kind, std::string text);
  void tell(int64_t rank, const control::Order& order);
  void tell_all(const control::Order& order);

  void hear_from(int64_t machine, const machines::Join& join);
  void hear_from(int64_t machine, const machines::Prepared& prepared);
  void hear_from(int64_t machine, const machines::FromRank& said);
  void hear_from(int64_t machine, const machines::RankGone& gone);
  void hear_from(int64_t machine, machines::StopRequested);
  void hear_from(int64_t machine, const machines::End& end);

  void hear(int64_t rank, control::Hello);
  void hear(int64_t rank, const control::PutKey& put);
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
  void hear(int64_t rank, const control::Trying& trying);
  void hear(int64_t rank, const control::Traced& traced);
  void hear(int64_t rank, const control::Saving& saving);
  void hear(int64_t rank, const control::Saved& saved);
  void hear(int64_t rank, control::Paused paused);
  void hear(int64_t rank, control::Finished finished);
  void hear(int64_t rank, const control::Failed& failed);
  void hear(int64_t /*rank*/, const control::TenantResult& /*result*/) {}

  bool trains() const { return request_.task == JobTask::train; }
  bool is_everyone(int64_t count) const { return count == setup_->mesh.ranks(); }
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
  std::optional<std::string> refusal_;  // Held until the other machines join, so that they hear it too.
  std::optional<PreparedJob> job_;
  std::optional<ObjectiveKeeper> objective_;
  std::optional<FinalModel> final_model_;
  std::optional<BestModel> best_;
  std::optional<TraceFile> trace_;
  std::optional<Trackers> trackers_;

  std::vector<std::vector<std::string>> gpu_ids_;  // By machine.
  std::optional<Retries> retries_;
  std::vector<control::Note> notes_;
  int64_t spare_memory_ = std::numeric_limits<int64_t>::max();  // The least that any other machine has.
  machines::StartRanks start_;                                  // Of the current attempt.
  bool stopping_ = false;
  std::optional<int64_t> finish_step_;  // The job is to end early, with a model of at least this step.
  bool succeeded_ = false;
  bool starved_ = false;                       // The job is stopping because the fed rows ended early.
  std::optional<std::string> reward_failure_;  // It is stopping because of this.
  std::optional<Attempt> attempt_;
  std::optional<LocalRanks> local_ranks_;
  std::atomic<bool> beat_waiting_ = false;
  std::optional<Metronome> metronome_;
};

}  // namespace troupe
