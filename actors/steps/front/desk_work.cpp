// The desk's calls about models and samplers, and the results that come back from them.
#include <fmt/format.h>

#include <algorithm>

#include "actors/steps/front/checks.hpp"
#include "actors/steps/front/desk.hpp"
#include "core/error.hpp"

namespace troupe::steps::front {
namespace {

reply::Refusal bad_number(const char* what, int64_t number, int64_t least) {
  return {Cause::bad_request, fmt::format("the {}'s number is {}; count from {}", what, number, least)};
}

Load load_of(const request::UseModel& use) {
  Load load{.requests = 1};
  if (const auto* pass = std::get_if<request::Pass>(&use.what)) {
    for (const Datum& datum : pass->data) load.tokens += std::ssize(datum.tokens);
  }
  return load;
}

}  // namespace

Desk::Model* Desk::find_model(const Call& call, const std::string& id) {
  Session* session = find_session(call, id);
  return session != nullptr && session->models.contains(id) ? &session->models.at(id) : nullptr;
}

Desk::Sampler* Desk::find_sampler(const Call& call, const std::string& id) {
  Session* session = find_session(call, id);
  if (session == nullptr || !session->samplers.contains(id)) return nullptr;
  Sampler& sampler = session->samplers.at(id);
  sampler.last_use = ++last_use_;
  return &sampler;
}

void Desk::add_load(Session& session, Load pending, Load held) {
  session.pending = session.pending + pending;
  pending_ = pending_ + pending;
  session.held = session.held + held;
  held_ = held_ + held;
}

bool Desk::is_busy(const Session& session, Load load) const {
  return (session.pending + load).exceeds(limits_.pending_of_session) ||
         (pending_ + load).exceeds(limits_.pending);
}

reply::Refusal Desk::busy(const Session& session) const {
  return {
      Cause::busy,
      fmt::format("too much work is pending: this session has {} requests and {} tokens, of at most {} and "
                  "{}, and all sessions may have {} and {}. Wait for results, and send this again",
                  session.pending.requests, session.pending.tokens, limits_.pending_of_session.requests,
                  limits_.pending_of_session.tokens, limits_.pending.requests, limits_.pending.tokens)};
}

Desk::Answer Desk::serve(Call& call, request::OpenModel& open) {
  Session* session = find_session_itself(call, open.session);
  if (session == nullptr) return no_session();
  if (open.number < 0) return bad_number("model", open.number, 0);
  const std::string id = model_id(session->id, open.number);
  reply::Future future{future_id(id, 0)};
  if (session->model_numbers.contains(open.number)) return future;
  const Load load{.requests = 1};
  if (is_busy(*session, load)) return busy(*session);
  if (!make_room_for_model(call.owner)) {
    return reply::Refusal{Cause::bad_request,
                          fmt::format("this key already has {} models, the service's limit; finish a session "
                                      "to free its models, or start the service with a greater max_models",
                                      limits_.models_of_owner)};
  }
  ++owners_.at(call.owner).models;
  session->model_numbers.add(open.number, limits_.number_gaps);
  Model& model = session->models[id];
  model.address = context_.spawn_model({call.owner, id});
  if (const auto* fresh = std::get_if<request::NewAdapter>(&open.from)) model.status.shape = fresh->shape;
  model.numbers.add(0, limits_.numbers_ahead);
  model.pending[0] = load;
  add_load(*session, load, {});
  futures_.open(future.id);
  model.address.send(message::Begin{std::move(open.from)});
  return future;
}

// A model that has failed gives up its place when that is needed.
bool Desk::make_room_for_model(const std::string& owner) {
  int64_t& count = owners_.at(owner).models;
  if (count < limits_.models_of_owner) return true;
  for (auto& [session_id, session] : sessions_) {
    if (session.owner != owner) continue;
    for (auto model = session.models.begin(); model != session.models.end(); ++model) {
      if (model->second.status.problem.empty() || !model->second.pending.empty()) continue;
      model->second.address.send(message::End{});
      session.models.erase(model);
      --count;
      return true;
    }
  }
  return false;
}

Desk::Answer Desk::serve(Call& call, const request::DescribeModel& describe) {
  const Model* model = find_model(call, describe.model);
  if (model == nullptr) return refuse_unknown_model(call, describe.model, Cause::not_found, false);
  const ModelStatus& status = model->status;
  if (!status.has_opened && !status.problem.empty())
    return reply::Refusal{Cause::bad_request, status.problem};
  if (!status.shape) return reply::Refusal{Cause::busy, "the model's save is being loaded; ask again soon"};
  reply::Base base = context_.base.description;
  base.adapter = status.shape;
  return base;
}

Desk::Answer Desk::serve(Call& call, request::UseModel& use) {
  Model* model = find_model(call, use.model);
  if (model == nullptr)
    return reply::Future{fmt::format("{}{}", no_model_future, is_model_id(use.model) ? use.model : "")};
  if (use.number < 1) return bad_number("request", use.number, 1);
  reply::Future future{future_id(use.model, use.number)};
  if (model->numbers.contains(use.number)) return future;
  const int64_t gap = model->numbers.first_gap();
  if (use.number - gap > limits_.numbers_ahead) {
    return reply::Refusal{
        Cause::bad_request,
        fmt::format("the request's number is {}, but the model still waits for {}; send the "
                    "earlier requests first, and stay within {} of them",
                    use.number, gap, limits_.numbers_ahead)};
  }

  Session& session = sessions_.at(session_of(use.model));
  Load load = load_of(use);
  const bool fills_gap = use.number == gap && model->numbers.has_gap();
  if (const std::optional<std::string> excess = excess_of(session, *model, use.number, load)) {
    use.what = request::Flawed{*excess};
    load.tokens = 0;
  } else if (!fills_gap && is_busy(session, load)) {
    return busy(session);
  }
  if (const auto* save = std::get_if<request::Save>(&use.what); save != nullptr && save->sampler_number) {
    const int64_t number = *save->sampler_number;
    if (number < 0 || session.sampler_numbers.contains(number)) {
      use.what = request::Flawed{
          fmt::format("the sampler's number {} is negative, or has been used; give a new one", number)};
    } else {
      session.sampler_numbers.add(number, limits_.number_gaps);
    }
  }
  model->last_request = context_.now();
  if (std::holds_alternative<AdamStep>(use.what) || std::holds_alternative<request::Save>(use.what))
    model->last_update_or_save = std::max(model->last_update_or_save, use.number);
  accept(session, *model, use.number, load);
  futures_.open(future.id);
  model->address.send(message::Use{use.number, std::move(use.what), use.completes_call});
  return future;
}

// The SDK sends a large call's first part only once all the others have been accepted. So what waits behind a
// gap cannot drain, and a `busy` that is due to it alone would be repeated for ever.
std::optional<std::string> Desk::excess_of(const Session& session, const Model& model, int64_t number,
                                           Load load) const {
  const Load of_session = limits_.pending_of_session;
  const Load in_all = limits_.pending;
  const Load held = held_ + load;
  bool is_excess = load.exceeds(of_session);
  if (number > model.numbers.first_gap()) {
    // Half of the service's room stays for work that can run.
    is_excess |= (session.held + load).exceeds(of_session) || (held + held).exceeds(in_all);
  } else if (model.numbers.has_gap()) {
    is_excess |= (session.pending + load).exceeds(of_session + of_session) ||
                 (pending_ + load).exceeds(in_all + in_all);
  }
  if (!is_excess) return std::nullopt;
  return fmt::format(
      "this request's {} tokens do not fit beside the {} that wait for earlier requests: a session may have "
      "{} "
      "tokens and {} requests pending, and all sessions {} and {}. Split the call into smaller ones",
      load.tokens, session.held.tokens, of_session.tokens, of_session.requests, in_all.tokens,
      in_all.requests);
}

void Desk::accept(Session& session, Model& model, int64_t number, Load load) {
  const int64_t gap = model.numbers.first_gap();
  model.numbers.add(number, limits_.numbers_ahead);
  model.pending[number] = load;
  add_load(session, load, number > gap ? load : Load{});
  const int64_t new_gap = model.numbers.first_gap();
  for (auto freed = model.pending.upper_bound(gap); freed != model.pending.end() && freed->first < new_gap;
       ++freed)
    add_load(session, {}, Load{} - freed->second);
}

// A call that raises inside the SDK has taken a number, which is never sent. The requests behind it are
// refused and not run, since it may instead be a part of their gradient that is late.
void Desk::close_old_gaps(Session& session) {
  for (auto& [id, model] : session.models) {
    if (!model.numbers.has_gap()) continue;
    const int64_t gap = model.numbers.first_gap();
    const std::chrono::seconds wait = model.last_update_or_save > gap ? limits_.gap_wait : limits_.silence;
    if (context_.now() - model.last_request < wait) continue;
    const std::string reason = fmt::format(
        "the model's request {} did not arrive within {} s, as when its call has failed in the client. It "
        "and "
        "the requests that waited for it have changed nothing. The model can go on; make those calls again",
        gap, wait.count());
    model.address.send(message::RefuseEarly{reason});
    while (model.numbers.has_gap()) {
      const int64_t number = model.numbers.first_gap();
      accept(session, model, number, {.requests = 1});
      futures_.open(future_id(id, number));
      model.address.send(message::Use{number, request::Flawed{reason}});
    }
  }
}

Desk::Answer Desk::serve(Call& call, const request::OpenSampler& open) {
  Session* session = find_session_itself(call, open.session);
  if (session == nullptr) return no_session();
  if (open.number < 0) return bad_number("sampler", open.number, 0);
  reply::Id sampler{sampler_id(session->id, open.number)};
  if (session->sampler_numbers.contains(open.number)) return sampler;
  try {
    check_base_model(open.base_model, context_.base);
  } catch (const InputError& error) {
    return reply::Refusal{Cause::bad_request, error.what()};
  }
  if (open.path.empty()) {
    session->sampler_numbers.add(open.number, limits_.number_gaps);
    add_sampler(*session, sampler.id, {});
    return sampler;
  }
  if (Answer refusal = queue_for_disk(call)) return refusal;
  context_.store.send(
      message::Fetch{call.owner, open.path, false, [desk = context_.desk, call](message::Loaded loaded) {
                       desk.send(message::SamplerLoaded{call, std::move(loaded)});
                     }});
  return std::nullopt;
}

void Desk::on(const message::SamplerLoaded& loaded) {
  const Call& call = loaded.call;
  const auto& open = std::get<request::OpenSampler>(call.request);
  Session* session = find_session(call, open.session);
  if (session == nullptr) return call.answer(no_session());
  if (const auto* refusal = std::get_if<reply::Refusal>(&loaded.loaded.outcome)) return call.answer(*refusal);
  const std::string id = sampler_id(session->id, open.number);
  if (!session->sampler_numbers.contains(open.number)) {  // A repeat may have come first.
    session->sampler_numbers.add(open.number, limits_.number_gaps);
    add_sampler(*session, id, std::get<Weights>(loaded.loaded.outcome));
  }
  call.answer(reply::Id{id});
}

// Samplers that are at work may pass the limit, since that on pending requests bounds them. A loop makes a
// sampler at each step, and may keep one of the base for its end, so those are spared while they are few.
void Desk::add_sampler(Session& session, const std::string& id, const Weights& weights) {
  auto& samplers = session.samplers;
  while (std::ssize(samplers) >= limits_.samplers_of_session) {
    const auto is_base = [](const auto& entry) { return entry.second.shape.rank == 0; };
    const bool spares_base = 2 * std::ranges::count_if(samplers, is_base) <= limits_.samplers_of_session;
    auto oldest = samplers.end();
    for (auto other = samplers.begin(); other != samplers.end(); ++other) {
      if (!other->second.pending.empty() || (spares_base && is_base(*other))) continue;
      if (oldest == samplers.end() || other->second.last_use < oldest->second.last_use) oldest = other;
    }
    if (oldest == samplers.end()) break;
    oldest->second.address.send(message::End{});
    samplers.erase(oldest);
  }
  samplers[id] = {.address = context_.spawn_sampler({session.owner, id}, weights),
                  .shape = weights.shape,
                  .last_use = ++last_use_};
}

std::string Desk::no_sampler() const {
  return fmt::format(
      "this key has no such sampler: its session has ended, the service was restarted, or the session has "
      "used "
      "{} others since. Make a new sampler",
      limits_.samplers_of_session);
}

Desk::Answer Desk::serve(Call& call, const request::DescribeSampler& describe) {
  const Sampler* sampler = find_sampler(call, describe.sampler);
  if (sampler == nullptr) return reply::Refusal{Cause::not_found, no_sampler()};
  reply::Base base = context_.base.description;
  if (sampler->shape.rank > 0) base.adapter = sampler->shape;
  return base;
}

Desk::Answer Desk::serve(Call& call, request::Sample& sample) {
  Sampler* sampler = find_sampler(call, sample.sampler);
  if (sampler == nullptr) return reply::Future{std::string(no_sampler_future)};
  if (sample.number < 0) return bad_number("request", sample.number, 0);
  reply::Future future{future_id(sample.sampler, sample.number)};
  if (sampler->numbers.contains(sample.number)) return future;

  message::Draw draw;
  try {
    if (const auto* flawed = std::get_if<request::Flawed>(&sample.what))
      throw InputError("{}", flawed->reason);
    draw = checked_prompt(sample.number, std::get<request::Prompt>(std::move(sample.what)), context_.base,
                          limits_);
  } catch (const InputError& error) {
    sampler->numbers.add(sample.number, limits_.number_gaps);
    futures_.open(future.id);
    futures_.finish(future.id, reply::Refusal{Cause::bad_request, error.what()}, context_.now());
    return future;
  }
  Session& session = sessions_.at(session_of(sample.sampler));
  const Load load{1, std::ssize(draw.sample.prompt) + draw.sample.samples * draw.sample.max_tokens};
  if (is_busy(session, load)) return busy(session);
  sampler->numbers.add(sample.number, limits_.number_gaps);
  sampler->pending[sample.number] = load;
  add_load(session, load, {});
  futures_.open(future.id);
  sampler->address.send(std::move(draw));
  return future;
}

void Desk::on(message::Finished finished) {
  const auto found = sessions_.find(session_of(finished.source));
  if (found == sessions_.end()) return;
  Session& session = found->second;
  if (const auto entry = session.models.find(finished.source); entry != session.models.end()) {
    Model& model = entry->second;
    const Load load = model.pending.at(finished.number);
    model.pending.erase(finished.number);
    add_load(session, Load{} - load, finished.number > model.numbers.first_gap() ? Load{} - load : Load{});
    if (finished.status) model.status = std::move(*finished.status);
    if (std::holds_alternative<reply::Scores>(finished.result))
      count_tokens(session, {.trained = load.tokens});
    if (finished.for_sampler.file)
      add_sampler(session, std::get<reply::Saved>(finished.result).sampler, finished.for_sampler);
  } else {
    Sampler& sampler = session.samplers.at(finished.source);
    add_load(session, Load{} - sampler.pending.at(finished.number), {});
    sampler.pending.erase(finished.number);
    sampler.last_use = ++last_use_;
    if (const auto* samples = std::get_if<reply::Samples>(&finished.result)) {
      for (const Completion& one : samples->sequences)
        count_tokens(session, {.sampled = std::ssize(one.ids)});
    }
  }
  futures_.finish(future_id(finished.source, finished.number), std::move(finished.result), context_.now());
}

}  // namespace troupe::steps::front
