// The actor of one client's model. It owns the order of the model's requests, and its journal, from which it
// goes on exactly when the ranks have ended.
#pragma once

#include <deque>

#include "actors/steps/front/journal.hpp"

namespace troupe::steps::front {

class ClientModel {
 public:
  ClientModel(Context& context, Source source, const ModelAddress& self)
      : context_(context), source_(std::move(source)), session_(session_of(source_.id)), self_(self) {}

  void on(const message::Begin& begin);
  void on(message::Use use);
  void on(const message::RefuseEarly& early);
  void on(const message::Loaded& loaded);
  void on(const message::LastSave& last);
  void on(message::WorkDone done);
  void on(message::End);
  bool has_ended() const { return has_ended_; }

 private:
  // A request that has been checked.
  struct Step {
    int64_t number = 0;
    std::variant<work::Score, AdamStep, request::Save> what;
  };

  struct Sent {
    enum class Role { open, replay, request, snapshot };

    Role role = Role::open;
    Step step;         // Of a request.
    ScratchFile file;  // That the ranks write.
    Time time;
    int64_t journal_size = 0;
    std::optional<work::Result> result;
  };

  void start_from(Journal journal);
  Step checked(message::Use use) const;
  void refuse_early(int64_t number, const reply::Refusal& refusal);
  void refuse_call_if_flawed();

  void advance();
  void reopen();
  void send_request(const Step& step);
  void send_save(Sent sent, bool with_moments);
  void send(Sent sent, work::Task task);

  void take(const Sent& sent);
  void take_scores(const Step& step, const reply::Scores& scores);
  void take_update(const Step& step, reply::Updated updated);
  void take_save(const Sent& sent);
  void cut_journal(const ScratchFile& snapshot);
  void finish(int64_t number, reply::Result result, Weights for_sampler = {});

  // Gives up the adapter. The requests that it has not answered wait again.
  void close();
  void give_up(std::string reason);
  void refuse_all(const reply::Refusal& refusal);

  Context& context_;
  const Source source_;
  const std::string session_;
  const ModelAddress& self_;
  std::string adapter_config_;
  std::string loaded_path_;
  bool loads_moments_ = false;
  ModelStatus status_;

  int64_t next_number_ = 1;
  std::map<int64_t, std::variant<Step, reply::Refusal>> early_;  // Behind a gap. A refusal has been answered.
  std::deque<Step> waiting_;
  std::deque<Sent> sent_;  // Results are taken in this order, whatever order they come in.
  int64_t first_ticket_ = 0;

  AdapterId adapter_ = 0;  // Zero while the ranks do not have the model.
  ScratchFile opened_file_;
  int64_t lost_attempts_ = 0;  // Since a request was last answered.

  // These follow the results that have been taken.
  std::optional<Journal> journal_;  // Empty until the model's start is known.
  bool has_gradient_ = false;
  double loss_sum_ = 0;
  int64_t loss_tokens_ = 0;
  Time last_result_;

  // Since the last snapshot was sent.
  int64_t tokens_since_snapshot_ = 0;
  Time::duration time_since_snapshot_{0};

  std::string giving_up_;  // The reason, while the store looks for the last save.
  std::optional<reply::Refusal> refusal_;
  bool has_ended_ = false;
};

}  // namespace troupe::steps::front
