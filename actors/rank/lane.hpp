// An actor's position in its lane of instructions, across the micro-batches of the rounds it was given.
#pragma once

#include <deque>
#include <optional>

#include "actors/protocol.hpp"
#include "core/error.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {

// The passes that an actor has yet to get through.
class Agenda {
 public:
  void add(const message::Round& round) { rounds_.push_back(round); }
  bool empty() const { return rounds_.empty(); }

  const message::Round& round() const { return rounds_.front(); }
  int64_t pass() const { return pass_; }
  bool is_counting() const { return pass_ < round().counting_passes; }
  int64_t micro_batch() const { return is_counting() ? pass_ + 1 : pass_ - round().counting_passes; }
  bool at_last_pass() const { return pass_ + 1 == round().passes(); }
  bool starts_gradient() const { return micro_batch() == 0 && round().starts_gradient; }

  void next() {
    if (++pass_ < round().passes()) return;
    pass_ = 0;
    rounds_.pop_front();
  }

 private:
  std::deque<message::Round> rounds_;
  int64_t pass_ = 0;
};

template <class Instruction>
class Lane {
 public:
  explicit Lane(std::vector<Instruction> Plan::*lane) : lane_(lane) {}

  void add(const message::Round& round) { agenda_.add(round); }
  const Agenda& agenda() const { return agenda_; }

  // Converts a ticket of the current plan to its number in the whole run.
  Ticket ticket(Ticket in_plan) const { return agenda_.round().first_ticket_of(agenda_.pass()) + in_plan; }

  // Runs instructions until `run` returns false, which means that an instruction still waits for a message.
  // The next call tries that instruction again.
  template <class Run>
  void advance(Run run) {
    for (; !agenda_.empty(); agenda_.next(), position_ = 0) {
      const std::vector<Instruction>& lane = agenda_.round().plan_of(agenda_.pass()).*lane_;
      for (; position_ < lane.size(); ++position_) {
        if (!std::visit(run, lane[position_])) return;
      }
    }
  }

 private:
  std::vector<Instruction> Plan::*lane_;
  Agenda agenda_;
  size_t position_ = 0;
};

// Takes the oldest of the messages that an actor has stored.
template <class Message>
std::optional<Message> take(std::deque<Message>& arrived) {
  if (arrived.empty()) return std::nullopt;
  Message message = std::move(arrived.front());
  arrived.pop_front();
  return message;
}

}  // namespace troupe
