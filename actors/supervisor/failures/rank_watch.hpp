// What every supervisor does for one attempt's ranks, whatever they run: it holds their rendezvous, counts
// who is ready, and finds out what has failed.
#pragma once

#include "actors/supervisor/failures/post_mortem.hpp"
#include "actors/supervisor/failures/watchdog.hpp"
#include "actors/supervisor/key_store.hpp"

namespace troupe {

class RankWatch {
 public:
  using Kind = PostMortem::Kind;

  struct Owner {
    std::function<void(int64_t rank, const control::Order&)> tell;
    std::function<std::string()> moment;  // "in step 7"
    // Called once. The post-mortem is complete PostMortem::grace later.
    std::function<void()> on_failure;
  };

  RankWatch(const Settings& settings, bool on_gpus, Owner owner);
  RankWatch(const RankWatch&) = delete;
  RankWatch& operator=(const RankWatch&) = delete;

  // Takes every report. A divergence is the owner's to note.
  void hear(int64_t rank, const control::Report& report);
  // `how` continues "rank 3 ...".
  void note_death(int64_t rank, const std::string& how);
  void note(Kind kind, std::string text) { add({kind, std::move(text)}); }
  // To be called at each beat of a Metronome. Returns whether some rank has frozen.
  bool beat();

  KeyStore& keys() { return keys_; }
  int64_t ready() const { return ready_; }
  bool all_are_ready() const { return ready_ == std::ssize(ranks_); }
  const PostMortem& post_mortem() const { return post_mortem_; }
  bool has_failed() const { return post_mortem_.cause().has_value(); }

  // The cause, and each rank's recent calls where they may help.
  std::string failure() const;

 private:
  struct Watched {
    std::optional<Trial> trial;  // The one that its self-check is running.
    int64_t questions = 0;       // To the rendezvous, and unanswered.
  };

  void note_pulse(int64_t rank, const control::Pulse& pulse);
  void note_failure(int64_t rank, const control::Failed& failed);
  void add(PostMortem::Finding finding);
  // If the rank is running a kernel trial, the finding is blamed on that trial.
  void note_of_rank(int64_t rank, Kind kind, std::string text);
  std::string now(const std::string& complaint) const { return owner_.moment() + ", " + complaint; }

  const Owner owner_;
  std::vector<Watched> ranks_;
  KeyStore keys_;
  Watchdog watchdog_;
  PostMortem post_mortem_;
  int64_t ready_ = 0;
};

}  // namespace troupe
