#include "actors/steps/front/desk.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::steps::front {
namespace {

constexpr std::chrono::seconds sweep_interval{10};
constexpr std::chrono::seconds rate_window{10};
constexpr std::chrono::milliseconds rate_grain{100};

Reply as_outcome(reply::Refusal refusal) {
  return reply::Outcome{std::make_shared<const reply::Result>(std::move(refusal))};
}

}  // namespace

void Desk::on(Call call) {
  Answer answer = std::visit([&](auto& request) { return serve(call, request); }, call.request);
  if (answer) call.answer(std::move(*answer));
  set_timer();
}

void Desk::set_timer() {
  if (sessions_.empty()) return;
  const Time due = std::min(futures_.next_deadline(), next_sweep_);
  if (!timers_.empty() && *timers_.begin() <= due) return;
  timers_.insert(due);
  const auto delay = std::chrono::ceil<std::chrono::milliseconds>(due - context_.now());
  context_.desk.send(message::Tick{due}, std::max(delay, std::chrono::milliseconds(0)));
}

void Desk::on(message::Tick tick) {
  const Time now = context_.now();
  timers_.erase(tick.due);
  futures_.expire(now);
  if (now >= next_sweep_) {
    next_sweep_ = now + sweep_interval;
    for (auto next = sessions_.begin(); next != sessions_.end();) {
      Session& session = (next++)->second;
      if (now - session.last_call >= limits_.silence) {
        end_session(session);
      } else {
        close_old_gaps(session);
      }
    }
  }
  set_timer();
}

Desk::Session* Desk::find_session(const Call& call, const std::string& id) {
  const auto found = sessions_.find(session_of(id));
  if (found == sessions_.end() || found->second.owner != call.owner) return nullptr;
  found->second.last_call = context_.now();
  return &found->second;
}

Desk::Session* Desk::find_session_itself(const Call& call, const std::string& id) {
  return sessions_.contains(id) ? find_session(call, id) : nullptr;
}

reply::Refusal Desk::no_session() const {
  return {Cause::gone, fmt::format("this key has no such session: it was finished or silent for {} s, or the "
                                   "service was restarted. Connect again",
                                   limits_.silence.count())};
}

Desk::Answer Desk::serve(Call&, const request::Describe&) const { return context_.base.description; }

Desk::Answer Desk::serve(Call& call, const request::OpenSession&) {
  Owner& owner = owners_[call.owner];
  if (owner.sessions >= limits_.sessions_of_owner || std::ssize(sessions_) >= limits_.sessions) {
    return reply::Refusal{
        Cause::bad_request,
        fmt::format("there are too many sessions (at most {} for a key, and {} in all); finish one, or wait "
                    "until one has been silent for {} s",
                    limits_.sessions_of_owner, limits_.sessions, limits_.silence.count())};
  }
  ++owner.sessions;
  if (sessions_.empty()) next_sweep_ = context_.now() + sweep_interval;
  const std::string id = new_session_id();
  sessions_[id] = {id, call.owner, context_.now()};
  return reply::Id{id};
}

Desk::Answer Desk::serve(Call& call, const request::Heartbeat& heartbeat) {
  if (find_session_itself(call, heartbeat.session) == nullptr) return no_session();
  return reply::Done{};
}

Desk::Answer Desk::serve(Call& call, const request::FinishSession& finish) {
  if (Session* session = find_session_itself(call, finish.session)) end_session(*session);
  return reply::Done{};  // Also for a repeat.
}

void Desk::end_session(Session& session) {
  for (const auto& [id, model] : session.models) model.address.send(message::End{});
  for (const auto& [id, sampler] : session.samplers) sampler.address.send(message::End{});
  futures_.end_session(session.id,
                       {Cause::gone, "the session was finished before this request had its result"});
  pending_ = pending_ - session.pending;
  held_ = held_ - session.held;
  Owner& owner = owners_.at(session.owner);
  --owner.sessions;
  owner.models -= std::ssize(session.models);
  sessions_.erase(sessions_.find(session.id));
}

Desk::Answer Desk::serve(Call& call, const request::Await& await) {
  const std::string& id = await.future;
  if (id == no_sampler_future) return as_outcome({Cause::not_found, no_sampler()});
  if (id.starts_with(no_model_future))
    return refuse_unknown_model(call, id.substr(no_model_future.size()), Cause::not_found, true);
  if (find_session(call, id) != nullptr && futures_.contains(id)) {
    futures_.await(id, await.wait, std::move(call.answer), context_.now());
    return std::nullopt;
  }
  const std::string source = id.substr(0, id.rfind(':'));
  if (is_model_id(source) && find_model(call, source) == nullptr)
    return refuse_unknown_model(call, source, Cause::gone, false);
  return reply::Refusal{
      Cause::gone,
      fmt::format(
          "this key has no such future: its session has ended, the service was restarted, or its result "
          "was forgotten. A result is kept for at most {} s after it is fetched, and {} s before",
          limits_.fetched_age.count(), limits_.unfetched_age.count())};
}

Desk::Answer Desk::refuse_unknown_model(Call& call, const std::string& model, Cause cause, bool as_result) {
  if (Answer refusal = queue_for_disk(call)) return refusal;
  const std::string text = fmt::format(
      "this key has no model {}: its session was finished or silent for {} s, or the service was restarted. ",
      shown(model), limits_.silence.count());
  context_.store.send(message::FindLastSave{
      {call.owner, model},
      [answer = std::move(call.answer), text, cause, as_result](const message::LastSave& last) {
        const reply::Refusal refusal{cause, text + way_on_from(last.path)};
        answer(as_result ? as_outcome(refusal) : refusal);
      }});
  return std::nullopt;
}

Desk::Answer Desk::queue_for_disk(Call& call) {
  if (calls_for_disk_ >= limits_.calls_for_disk) {
    return reply::Refusal{Cause::busy, fmt::format("{} calls already wait for the disk; ask again soon",
                                                   limits_.calls_for_disk)};
  }
  ++calls_for_disk_;
  call.answer = [this, answer = std::move(call.answer)](Reply reply) {
    --calls_for_disk_;
    answer(std::move(reply));
  };
  return std::nullopt;
}

Desk::Answer Desk::browse(Call& call) {
  if (Answer refusal = queue_for_disk(call)) return refusal;
  context_.store.send(message::Browse{std::move(call)});
  return std::nullopt;
}

void Desk::count_tokens(Session& session, Counts counts) {
  for (Counts* total : {&session.tokens, &owners_.at(session.owner).tokens}) {
    total->trained += counts.trained;
    total->sampled += counts.sampled;
  }
  const Time now = context_.now();
  auto& recent = session.recent_tokens;
  if (recent.empty() || now - recent.back().first >= rate_grain) recent.emplace_back(now, 0);
  recent.back().second += counts.trained + counts.sampled;
  while (now - recent.front().first >= rate_window) recent.pop_front();
}

reply::ClientInfo Desk::describe(const Session& session) const {
  reply::ClientInfo client{.session = session.id,
                           .owner = session.owner,
                           .pending_requests = session.pending.requests,
                           .pending_tokens = session.pending.tokens,
                           .trained_tokens = session.tokens.trained,
                           .sampled_tokens = session.tokens.sampled,
                           .samplers = std::ssize(session.samplers)};
  const Time now = context_.now();
  int64_t recent = 0;
  for (const auto& [time, tokens] : session.recent_tokens) recent += now - time < rate_window ? tokens : 0;
  client.tokens_per_second = static_cast<double>(recent) / rate_window.count();
  for (const auto& [id, model] : session.models) {
    const ModelStatus& status = model.status;
    if (!status.has_opened && !status.problem.empty()) continue;
    client.models.push_back({id, status.shape ? status.shape->rank : 0, status.updates,
                             std::ssize(model.pending), status.loss, status.problem});
  }
  return client;
}

Desk::Answer Desk::serve(Call& call, const request::Survey&) const {
  const auto sees = [&](const std::string& owner) {
    return call.owner == operator_owner || call.owner == owner;
  };
  reply::Overview overview{context_.base.description, context_.ranks()};
  for (const auto& [name, owner] : owners_) {
    if (!sees(name)) continue;
    overview.trained_tokens += owner.tokens.trained;
    overview.sampled_tokens += owner.tokens.sampled;
  }
  for (const auto& [id, session] : sessions_) {
    if (sees(session.owner)) overview.clients.push_back(describe(session));
  }
  return overview;
}

}  // namespace troupe::steps::front
