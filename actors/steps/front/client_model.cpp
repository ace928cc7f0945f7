#include "actors/steps/front/client_model.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <cmath>

#include "actors/steps/front/checks.hpp"
#include "core/error.hpp"
#include "model/weights/peft.hpp"

namespace troupe::steps::front {
namespace {

// Closing an adapter does not wait for the ranks, which may still create a file that nobody holds any more.
constexpr std::chrono::minutes late_file_delay{10};

}  // namespace

void ClientModel::on(const message::Begin& begin) {
  if (const auto* saved = std::get_if<request::SavedAdapter>(&begin.from)) {
    loaded_path_ = saved->path;
    loads_moments_ = saved->with_optimizer;
    return context_.store.send(
        message::Fetch{source_.owner, saved->path, saved->with_optimizer,
                       [self = self_](message::Loaded loaded) { self.send(std::move(loaded)); }});
  }
  if (const auto* flawed = std::get_if<request::Flawed>(&begin.from))
    return refuse_all({Cause::bad_request, flawed->reason});
  const auto& fresh = std::get<request::NewAdapter>(begin.from);
  try {
    check_base_model(fresh.base_model, context_.base);
  } catch (const InputError& error) {
    return refuse_all({Cause::bad_request, error.what()});
  }
  start_from({{.shape = fresh.shape, .is_trained = true, .seed = fresh.seed ? *fresh.seed : random_seed()}});
}

void ClientModel::on(const message::Loaded& loaded) {
  if (const auto* refusal = std::get_if<reply::Refusal>(&loaded.outcome)) return refuse_all(*refusal);
  start_from(Journal::from(std::get<Weights>(loaded.outcome), loads_moments_));
}

void ClientModel::start_from(Journal journal) {
  try {
    check_shape(journal.start.shape, context_.base);
    adapter_config_ = context_.base.adapter_config(journal.start.shape);
  } catch (const InputError& error) {
    return refuse_all({Cause::bad_request, error.what()});
  }
  status_.shape = journal.start.shape;
  status_.updates = journal.start.updates;
  journal_ = std::move(journal);
  advance();
}

void ClientModel::on(message::Use use) {
  const int64_t number = use.number;
  if (refusal_) return finish(number, *refusal_);
  const bool completes_call = use.completes_call && number == next_number_;
  try {
    early_[number] = checked(std::move(use));
  } catch (const InputError& error) {
    refuse_early(number, {Cause::bad_request, error.what()});
  }
  if (completes_call) refuse_call_if_flawed();
  while (auto next = early_.extract(next_number_)) {
    if (auto* step = std::get_if<Step>(&next.mapped())) waiting_.push_back(std::move(*step));
    ++next_number_;
  }
  advance();
}

void ClientModel::refuse_early(int64_t number, const reply::Refusal& refusal) {
  early_[number] = refusal;
  finish(number, refusal);
}

void ClientModel::refuse_call_if_flawed() {
  std::optional<reply::Refusal> flaw;
  std::vector<int64_t> sound;
  for (int64_t number = next_number_; early_.contains(number); ++number) {
    const auto* step = std::get_if<Step>(&early_[number]);
    if (step != nullptr && !std::holds_alternative<work::Score>(step->what)) break;
    if (step != nullptr) sound.push_back(number);
    if (step == nullptr && !flaw) flaw = std::get<reply::Refusal>(early_[number]);
  }
  if (!flaw) return;
  for (const int64_t number : sound)
    refuse_early(number, {flaw->cause, "in another part of this call, " + flaw->message});
}

void ClientModel::on(const message::RefuseEarly& early) {
  for (const auto& [number, place] : early_) {
    if (std::holds_alternative<Step>(place)) refuse_early(number, {Cause::bad_request, early.reason});
  }
}

ClientModel::Step ClientModel::checked(message::Use use) const {
  if (auto* pass = std::get_if<request::Pass>(&use.what))
    return {use.number, checked_pass(std::move(*pass), context_.base, context_.limits)};
  if (const auto* update = std::get_if<AdamStep>(&use.what)) {
    check_update(*update);
    return {use.number, *update};
  }
  if (const auto* save = std::get_if<request::Save>(&use.what)) {
    check_save(*save, context_.limits);
    return {use.number, *save};
  }
  throw InputError("{}", std::get<request::Flawed>(use.what).reason);
}

void ClientModel::advance() {
  if (!journal_ || (waiting_.empty() && status_.has_opened)) return;
  if (adapter_ == 0) reopen();
  while (adapter_ != 0 && !waiting_.empty() && std::ssize(sent_) < context_.limits.work_in_flight) {
    send_request(waiting_.front());
    waiting_.pop_front();
  }
}

void ClientModel::reopen() {
  if (lost_attempts_ >= context_.limits.attempts)
    return give_up(fmt::format("the ranks ended {} times in a row during one request", lost_attempts_));
  if (!journal_->is_whole) {
    return give_up(
        fmt::format("the ranks ended when it had trained on more than {} tokens since its last snapshot, "
                    "which is too many "
                    "to repeat",
                    context_.limits.journal_tokens));
  }
  adapter_ = context_.new_adapter();
  opened_file_ = journal_->file;
  tokens_since_snapshot_ = 0;
  send({.role = Sent::Role::open}, work::Open{journal_->start});
  for (const work::Task& task : journal_->tasks) send({.role = Sent::Role::replay}, task);
}

void ClientModel::send_request(const Step& step) {
  Sent sent{.role = Sent::Role::request, .step = step};
  if (const auto* score = std::get_if<work::Score>(&step.what)) return send(std::move(sent), *score);
  if (const auto* save = std::get_if<request::Save>(&step.what))
    return send_save(std::move(sent), save->kind == SaveKind::weights && !save->sampler_number);
  send(std::move(sent), std::get<AdamStep>(step.what));
  const Limits& limits = context_.limits;
  if (tokens_since_snapshot_ < limits.snapshot_tokens && time_since_snapshot_ < limits.snapshot_time) return;
  tokens_since_snapshot_ = 0;
  time_since_snapshot_ = {};
  send_save({.role = Sent::Role::snapshot}, true);
}

void ClientModel::send_save(Sent sent, bool with_moments) {
  sent.file = context_.new_scratch_file();
  work::Save save{sent.file->string(),
                  with_moments,
                  {{"format", "pt"}, {base_fingerprint_key, context_.base.fingerprint}}};
  send(std::move(sent), std::move(save));
}

void ClientModel::send(Sent sent, work::Task task) {
  const int64_t ticket = first_ticket_ + std::ssize(sent_);
  sent.time = context_.now();
  sent.journal_size = journal_size_of(task);
  tokens_since_snapshot_ += sent.journal_size;
  sent_.push_back(std::move(sent));
  context_.scheduler.send(Work{adapter_, session_, std::move(task),
                               [self = self_, adapter = adapter_, ticket](work::Result result) {
                                 self.send(message::WorkDone{adapter, ticket, std::move(result)});
                               }});
}

void ClientModel::on(message::WorkDone done) {
  if (done.adapter != adapter_) return;
  if (std::holds_alternative<work::Lost>(done.result)) {
    close();
    if (!waiting_.empty() || !status_.has_opened) ++lost_attempts_;
  } else {
    sent_.at(done.ticket - first_ticket_).result = std::move(done.result);
  }
  while (!sent_.empty() && sent_.front().result) {
    const Sent sent = std::move(sent_.front());
    sent_.pop_front();
    ++first_ticket_;
    take(sent);
  }
  advance();
}

void ClientModel::take(const Sent& sent) {
  const Time now = context_.now();
  if (sent.journal_size > 0) time_since_snapshot_ += now - std::max(sent.time, last_result_);
  last_result_ = now;

  const work::Result& result = *sent.result;
  const auto* failed = std::get_if<work::Failed>(&result);
  if (sent.role == Sent::Role::snapshot) {
    if (failed == nullptr) return cut_journal(sent.file);
    return context_.log.warn("cannot write a snapshot of the model {}: {}", source_.id, failed->reason);
  }
  if (sent.role != Sent::Role::request && status_.has_opened) {
    if (failed != nullptr) give_up("the ranks ended, and new ones could not rebuild it: " + failed->reason);
    return;
  }
  lost_attempts_ = 0;
  if (sent.role == Sent::Role::open) {
    if (failed != nullptr) return refuse_all({Cause::failure, failed->reason});
    status_.has_opened = true;
    return finish(0, reply::Id{source_.id});
  }
  if (failed != nullptr) return finish(sent.step.number, reply::Refusal{Cause::failure, failed->reason});
  if (const auto* scores = std::get_if<reply::Scores>(&result)) return take_scores(sent.step, *scores);
  if (const auto* updated = std::get_if<reply::Updated>(&result)) return take_update(sent.step, *updated);
  take_save(sent);
}

void ClientModel::take_scores(const Step& step, const reply::Scores& scores) {
  if (const auto& score = std::get<work::Score>(step.what); score.backward) {
    journal_->add(score, context_.limits.journal_tokens);
    has_gradient_ = true;
    loss_sum_ += scores.loss;
    for (const ScoredRow& row : *score.rows)
      loss_tokens_ += std::ssize(row.advantages) - std::ranges::count(row.advantages, 0.0F);
  }
  finish(step.number, scores);
}

void ClientModel::take_update(const Step& step, reply::Updated updated) {
  // One that changed no weight is repeated too, since it cleared the gradient.
  journal_->add(std::get<AdamStep>(step.what), context_.limits.journal_tokens);
  has_gradient_ = false;
  const double sum = std::exchange(loss_sum_, 0);
  const int64_t tokens = std::exchange(loss_tokens_, 0);
  if (!std::isfinite(updated.gradient_norm)) {
    return finish(step.number,
                  reply::Refusal{Cause::bad_request,
                                 fmt::format("the gradient's norm is {}, so no update was made, and the "
                                             "gradient was cleared. The model can go on; check the weights, "
                                             "advantages and logprobs, or lower learning_rate",
                                             updated.gradient_norm)});
  }
  ++status_.updates;
  status_.loss = tokens > 0 && std::isfinite(sum) ? std::optional(sum / tokens) : std::nullopt;
  finish(step.number, updated);
}

void ClientModel::take_save(const Sent& sent) {
  const auto& save = std::get<request::Save>(sent.step.what);
  const Weights weights{*status_.shape, status_.updates, sent.file};
  if (save.sampler_number)
    return finish(sent.step.number, reply::Saved{"", sampler_id(session_, *save.sampler_number)}, weights);
  if (save.kind == SaveKind::weights) cut_journal(sent.file);
  // The SDK can ask to overwrite only a state, and loops save "latest" for their samplers again and again.
  context_.store.send(message::Commit{
      source_.owner,
      {source_.id, save.kind, save.name},
      save.overwrites || save.kind != SaveKind::weights,
      weights,
      adapter_config_,
      [desk = context_.desk, id = source_.id, number = sent.step.number](reply::Result result) {
        desk.send(message::Finished{id, number, std::move(result)});
      }});
}

void ClientModel::cut_journal(const ScratchFile& snapshot) {
  if (has_gradient_) return;  // No file holds one.
  journal_ = Journal::from({*status_.shape, status_.updates, snapshot}, true);
  int64_t in_flight = 0;
  for (const Sent& sent : sent_) in_flight += sent.journal_size;
  tokens_since_snapshot_ = std::min(tokens_since_snapshot_, in_flight);
  time_since_snapshot_ = {};
}

void ClientModel::finish(int64_t number, reply::Result result, Weights for_sampler) {
  context_.desk.send(
      message::Finished{source_.id, number, std::move(result), status_, std::move(for_sampler)});
}

void ClientModel::close() {
  if (adapter_ != 0) context_.close(std::exchange(adapter_, 0), session_);
  for (; !sent_.empty(); sent_.pop_back()) {
    Sent& sent = sent_.back();
    if (sent.file) context_.store.send(message::Remove{*sent.file}, late_file_delay);
    if (sent.role == Sent::Role::request) waiting_.push_front(std::move(sent.step));
  }
  opened_file_.reset();
}

void ClientModel::give_up(std::string reason) {
  close();
  journal_.reset();
  giving_up_ = std::move(reason);
  context_.store.send(
      message::FindLastSave{source_, [self = self_](message::LastSave last) { self.send(std::move(last)); }});
}

void ClientModel::on(const message::LastSave& last) {
  const bool loaded_state = loaded_path_.find("/weights/") != std::string::npos;
  const std::string text =
      fmt::format("the model {} cannot go on: {}. {}", source_.id, giving_up_,
                  way_on_from(last.path.empty() && loaded_state ? loaded_path_ : last.path));
  context_.log.warn("{}", text);
  refuse_all({Cause::failure, text});
}

void ClientModel::refuse_all(const reply::Refusal& refusal) {
  close();
  journal_.reset();
  refusal_ = refusal;
  status_.problem = refusal.message;
  if (!status_.has_opened) finish(0, refusal);
  for (const Step& step : std::exchange(waiting_, {})) finish(step.number, refusal);
  for (const auto& [number, place] : std::exchange(early_, {})) {
    if (std::holds_alternative<Step>(place)) finish(number, refusal);
  }
}

void ClientModel::on(message::End) {
  close();
  has_ended_ = true;
}

}  // namespace troupe::steps::front
