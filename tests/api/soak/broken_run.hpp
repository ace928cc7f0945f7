// One job from its start to its model, with faults on the way. This part picks their moments and counts them.
#pragma once

#include <chrono>
#include <functional>

#include "tests/api/soak/tally.hpp"
#include "tests/harness/program.hpp"

namespace troupe::test {

struct RunPlan {
  Flags job;
  Hosting hosting = Hosting::fixed;
  RandomKey key{0};
  int64_t faults = 0;        // At most.
  bool may_be_slow = false;  // It may have faults that the job takes 20 s to notice.
};

class BrokenRun {
 public:
  BrokenRun(RunPlan plan, Site& site, Tally& tally) : plan_(std::move(plan)), site_(site), tally_(tally) {}
  BrokenRun(const BrokenRun&) = delete;
  BrokenRun& operator=(const BrokenRun&) = delete;
  virtual ~BrokenRun() = default;

  // Returns once the site has the job's model. Throws if the job ends in a way that its faults do not
  // explain.
  virtual void run() = 0;

  int64_t unused_faults() const { return plan_.faults; }
  bool may_have_changed_layout() const { return may_have_changed_layout_; }
  bool may_lack_log() const { return may_lack_log_; }

  // The job's logs, with each fault at the place where it came.
  const std::string& transcript() const { return transcript_; }

 protected:
  struct RankProcess {
    int64_t rank = 0;
    pid_t id = 0;
  };

  // The ranks that this process has started, unless they have ended or are frozen.
  static std::vector<RankProcess> ranks_of(const Running& parent);

  // What the job has logged since the last call. A logged step has a line that starts with "step ".
  virtual std::string take_log() = 0;
  virtual bool has_ended() = 0;
  virtual std::vector<RankProcess> ranks() = 0;

  // Calls `hit`, unless the fault finds nothing to hit.
  virtual void inject(Fault fault) = 0;

  // Waits for a moment, and injects one of these faults unless the job ends first.
  void inject_one_of(const std::vector<Fault>& faults);

  void inject_into_rank(Fault fault);

  // Counts a fault, just before it comes.
  void hit(Fault fault);
  void count(Tally::Section section, const std::string& row) { tally_.count(section, row, site_.kind()); }

  // The processes of a job need these variables.
  Flags fault_variables() const;

  // Follows the log until the condition holds, which it returns, or the job ends or the time is over.
  bool await(std::chrono::milliseconds limit, const std::function<bool()>& condition = nullptr);
  void follow_log();

  // Throws if the job goes on for minutes.
  void await_end();

  int64_t draw(int64_t limit) { return plan_.key[draws_++].below(limit); }

  enum class Phase { starting, training, recovering, resizing };

  RunPlan plan_;
  Site& site_;
  std::string transcript_;
  Phase phase_ = Phase::starting;
  int64_t logged_steps_ = 0;
  bool log_is_blocked_ = false;
  bool may_have_changed_layout_ = false;
  bool may_lack_log_ = false;

 private:
  void await_moment();
  void read_line(std::string_view line);

  Tally& tally_;
  std::string unfinished_line_;
  uint64_t draws_ = 0;
  bool expects_new_ranks_ = false;
};

// Under `troupe train`, which is started again and again, as a scheduler would.
std::unique_ptr<BrokenRun> command_run(RunPlan plan, Site& site, Tally& tally);

// Under a `troupe serve` of its own.
std::unique_ptr<BrokenRun> served_run(RunPlan plan, Site& site, Tally& tally);

}  // namespace troupe::test
