#include "tests/actors/steps/front/simulation.hpp"

#include <fmt/ranges.h>

#include "actors/steps/front/client_model.hpp"
#include "actors/steps/front/client_sampler.hpp"

namespace troupe::test::front {

steps::BaseFacts tiny_base() {
  return {{"org/tiny", "/models/tiny/", 100, 16, 8}, "abcd", {2}, true, [](const LoraShape& shape) {
            if (!shape.attention && !shape.mlp) throw InputError("this base cannot adapt its head alone");
            return fmt::format("{{\"r\": {}}}", shape.rank);
          }};
}

steps::Datum datum_of(std::vector<int64_t> tokens, float weight) {
  const std::vector<float> weights(tokens.size(), weight);
  std::vector<int64_t> targets(tokens.rbegin(), tokens.rend());
  return {std::move(tokens), std::move(targets), {{"weights", weights}}};
}

request::Pass pass_of(std::vector<int64_t> tokens, float weight) {
  return {{datum_of(std::move(tokens), weight)}, "cross_entropy"};
}

std::string text_of(const reply::Result& result) {
  if (const auto* refusal = std::get_if<reply::Refusal>(&result)) return "refused: " + refusal->message;
  if (const auto* scores = std::get_if<reply::Scores>(&result)) return fmt::format("loss {}", scores->loss);
  if (const auto* update = std::get_if<reply::Updated>(&result))
    return fmt::format("norm {}", update->gradient_norm);
  const auto* samples = std::get_if<reply::Samples>(&result);
  if (samples == nullptr) return "done";
  std::string text = fmt::format("prompt {}, ids", fmt::join(samples->prompt_log_probabilities, " "));
  for (const Completion& one : samples->sequences) text += fmt::format(" {}", one.ids.at(0));
  return text;
}

template <class Logic, class... Messages>
void Simulation::spawn(Address<Messages...>& address, const std::shared_ptr<std::optional<Logic>>& logic) {
  Mailbox& box = mailboxes_.emplace_back(Mailbox{{}, [logic] { logic->reset(); }});
  address = Address<Messages...>(
      [this, &box, actor = logic.get()](Messages message, std::chrono::milliseconds delay) {
        if (is_ending_) return;
        Letter letter = [actor, held = std::move(message)]() mutable {
          if (!*actor) return;
          (*actor)->on(std::move(held));
          if constexpr (requires { (*actor)->has_ended(); }) {
            if ((*actor)->has_ended()) actor->reset();
          }
        };
        if (delay == 0ms) return box.letters.push_back(std::move(letter));
        delayed_.emplace(now_ + delay, std::pair(&box, std::move(letter)));
      }...);
}

Simulation::Simulation(const Scratch& folder, Limits limits, steps::BaseFacts base, uint64_t seed)
    : saves_(folder / "saves"),
      scratch_(folder.path()),
      key_(seed),
      context_{std::move(base), limits, scratch_.path(), log_} {
  using namespace steps::front;
  context_.scheduler = steps::WorkAddress([this](steps::Work work, auto) { ranks.take(std::move(work)); });
  context_.ranks = [] { return reply::RanksInfo{"ready"}; };
  context_.now = [this] { return now_; };
  context_.spawn_model = [this](Source source) {
    ModelAddress& self = models_.emplace_back();
    spawn(self,
          std::make_shared<std::optional<ClientModel>>(std::in_place, context_, std::move(source), self));
    return self;
  };
  context_.spawn_sampler = [this](Source source, Weights weights) {
    SamplerAddress& self = samplers_.emplace_back();
    spawn(self, std::make_shared<std::optional<ClientSampler>>(std::in_place, context_, std::move(source),
                                                               std::move(weights), self));
    return self;
  };
  spawn(context_.store, std::make_shared<std::optional<SaveStore>>(std::in_place, context_, saves_));
  spawn(context_.desk, std::make_shared<std::optional<Desk>>(std::in_place, context_));
  session = open_session();
}

Simulation::~Simulation() {
  is_ending_ = true;
  for (const Mailbox& box : mailboxes_) box.free_logic();
}

bool Simulation::step() {
  if (before_step) before_step();
  std::vector<Mailbox*> ready;
  for (Mailbox& box : mailboxes_) {
    if (!box.letters.empty()) ready.push_back(&box);
  }
  if (ranks.has_work()) ready.push_back(nullptr);
  if (ready.empty()) return false;
  key_ = key_[0];
  Mailbox* box = ready[key_.below(std::ssize(ready))];
  if (box == nullptr) {
    ranks.run_one();
    return true;
  }
  const Letter letter = std::move(box->letters.front());
  box->letters.pop_front();
  letter();
  return true;
}

void Simulation::settle() {
  while (step()) {
  }
}

void Simulation::pass_time(std::chrono::milliseconds time) {
  const steps::front::Time end = now_ + time;
  for (settle(); !delayed_.empty() && delayed_.begin()->first <= end; settle()) {
    auto due = delayed_.extract(delayed_.begin());
    now_ = due.key();
    due.mapped().first->letters.push_back(std::move(due.mapped().second));
  }
  now_ = end;
}

std::shared_ptr<std::optional<steps::Reply>> Simulation::post(steps::Request request) {
  auto answer = std::make_shared<std::optional<steps::Reply>>();
  context_.desk.send(steps::Call{owner, std::move(request), [answer](steps::Reply reply) {
                                   EXPECT_FALSE(answer->has_value()) << "a call was answered twice";
                                   *answer = std::move(reply);
                                 }});
  return answer;
}

steps::Reply Simulation::call(steps::Request request) {
  const auto answer = post(std::move(request));
  while (!*answer) {
    if (!step()) throw RunError("a call was never answered");
  }
  return **answer;
}

std::string Simulation::future_of(steps::Request request) {
  const steps::Reply answer = call(std::move(request));
  if (const auto* refusal = std::get_if<reply::Refusal>(&answer)) throw RunError("{}", refusal->message);
  return std::get<reply::Future>(answer).id;
}

reply::Result Simulation::result_of(const std::string& future) {
  const steps::Reply answer = call(request::Await{future, 1s});
  if (const auto* refusal = std::get_if<reply::Refusal>(&answer)) throw RunError("{}", refusal->message);
  return *std::get<reply::Outcome>(answer).result;
}

reply::Result Simulation::open(decltype(request::OpenModel::from) from) {
  return run(request::OpenModel{session, numbers_["models"]++, std::move(from)});
}

std::string Simulation::load(const std::string& path, bool with_optimizer) {
  return std::get<reply::Id>(open(request::SavedAdapter{path, with_optimizer})).id;
}

std::string Simulation::open_sampler(const std::string& path) {
  return std::get<reply::Id>(call(request::OpenSampler{session, numbers_["samplers"]++, path})).id;
}

reply::Result Simulation::use(const std::string& model, What what) {
  return run(request::UseModel{model, ++numbers_[owner + model], std::move(what)});
}

reply::Result Simulation::sample(const std::string& sampler, request::Prompt prompt) {
  return run(request::Sample{sampler, numbers_[owner + sampler]++, std::move(prompt)});
}

std::string Simulation::save(const std::string& model, const std::string& name, SaveKind kind) {
  return std::get<reply::Saved>(use(model, request::Save{kind, name})).path;
}

std::string Simulation::train(const std::string& model) {
  use(model, pass_of({1, 2, 3}));
  return text_of(use(model, AdamStep{}));
}

std::filesystem::path Simulation::folder_of(const std::string& path) const {
  return std::filesystem::directory_iterator(saves_)->path() / path.substr(std::string("tinker://").size());
}

int64_t Simulation::scratch_files() const {
  return std::distance(std::filesystem::directory_iterator(scratch_.path()), {});
}

}  // namespace troupe::test::front
