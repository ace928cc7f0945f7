// The actor that takes every call. It owns the sessions and the futures, knows who owns what, recognises
// repeats, and keeps pending work within its limits.
#pragma once

#include <deque>

#include "actors/steps/front/futures.hpp"
#include "actors/steps/front/used_numbers.hpp"

namespace troupe::steps::front {

class Desk {
 public:
  explicit Desk(Context& context) : context_(context), limits_(context.limits), futures_(context.limits) {}

  void on(Call call);
  void on(message::Finished finished);
  void on(const message::SamplerLoaded& loaded);
  void on(message::Tick tick);

 private:
  struct Model {
    ModelAddress address;
    ModelStatus status;
    UsedNumbers numbers;
    std::map<int64_t, Load> pending;
    Time last_request;
    int64_t last_update_or_save = 0;  // The highest number of one.
  };

  struct Sampler {
    SamplerAddress address;
    LoraShape shape;
    UsedNumbers numbers;
    std::map<int64_t, Load> pending;
    int64_t last_use = 0;
  };

  struct Counts {
    int64_t trained = 0;
    int64_t sampled = 0;
  };

  struct Session {
    std::string id;
    std::string owner;
    Time last_call;
    std::map<std::string, Model> models;
    std::map<std::string, Sampler> samplers;
    UsedNumbers model_numbers;
    UsedNumbers sampler_numbers;
    Load pending;
    Load held;  // The pending requests that wait behind a gap.
    Counts tokens;
    std::deque<std::pair<Time, int64_t>> recent_tokens;  // By the start of a tenth of a second.
  };

  struct Owner {
    int64_t sessions = 0;
    int64_t models = 0;
    Counts tokens;
  };

  // Empty if the call is answered later.
  using Answer = std::optional<Reply>;

  // desk.cpp has sessions, futures, saves and the overview.
  Answer serve(Call& call, const request::Describe&) const;
  Answer serve(Call& call, const request::OpenSession&);
  Answer serve(Call& call, const request::Heartbeat& heartbeat);
  Answer serve(Call& call, const request::FinishSession& finish);
  Answer serve(Call& call, const request::Await& await);
  Answer serve(Call& call, const request::FindFiles&) { return browse(call); }
  Answer serve(Call& call, const request::ListSaves&) { return browse(call); }
  Answer serve(Call& call, const request::DeleteSave&) { return browse(call); }
  Answer serve(Call& call, const request::Survey&) const;

  // The session that an id starts with, if the caller owns it. That counts as a sign of life.
  Session* find_session(const Call& call, const std::string& id);
  Session* find_session_itself(const Call& call, const std::string& id);
  reply::Refusal no_session() const;
  void end_session(Session& session);
  Answer browse(Call& call);
  // Refuses the call if too many wait for the disk. Otherwise it counts as one until it is answered.
  Answer queue_for_disk(Call& call);
  Answer refuse_unknown_model(Call& call, const std::string& model, Cause cause, bool as_result);
  void count_tokens(Session& session, Counts counts);
  reply::ClientInfo describe(const Session& session) const;
  void set_timer();

  // desk_work.cpp has models and samplers.
  Answer serve(Call& call, request::OpenModel& open);
  Answer serve(Call& call, const request::DescribeModel& describe);
  Answer serve(Call& call, request::UseModel& use);
  Answer serve(Call& call, const request::OpenSampler& open);
  Answer serve(Call& call, const request::DescribeSampler& describe);
  Answer serve(Call& call, request::Sample& sample);

  Model* find_model(const Call& call, const std::string& id);
  Sampler* find_sampler(const Call& call, const std::string& id);
  std::string no_sampler() const;
  bool make_room_for_model(const std::string& owner);
  void add_sampler(Session& session, const std::string& id, const Weights& weights);
  bool is_busy(const Session& session, Load load) const;
  reply::Refusal busy(const Session& session) const;
  // Why a request cannot be taken although waiting would not help it, or nothing.
  std::optional<std::string> excess_of(const Session& session, const Model& model, int64_t number,
                                       Load load) const;
  void accept(Session& session, Model& model, int64_t number, Load load);
  void close_old_gaps(Session& session);
  void add_load(Session& session, Load pending, Load held);

  // The futures of requests for what the desk does not know. A model's is followed by its id.
  static constexpr std::string_view no_model_future = "no-model:";
  static constexpr std::string_view no_sampler_future = "no-sampler";

  Context& context_;
  const Limits& limits_;
  Futures futures_;
  std::map<std::string, Session> sessions_;
  std::map<std::string, Owner> owners_;
  Load pending_;
  Load held_;
  int64_t last_use_ = 0;
  std::atomic<int64_t> calls_for_disk_ = 0;  // The store's thread counts down.
  std::set<Time> timers_;
  Time next_sweep_;
};

}  // namespace troupe::steps::front
