// The front's actors on one thread, without CAF: a seed decides whose turn it is, and the test moves the
// clock.
#pragma once

#include <spdlog/logger.h>

#include <list>

#include "actors/steps/front/desk.hpp"
#include "actors/steps/front/save_store.hpp"
#include "tests/actors/steps/front/fake_ranks.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test::front {

namespace reply = steps::reply;
namespace request = steps::request;
using namespace std::chrono_literals;
using steps::SaveKind;
using steps::front::Cause;
using steps::front::Limits;
using What = decltype(request::UseModel::what);

// 100 ids, rows of up to 16 tokens, ranks up to 8, and no adapter for the head alone.
steps::BaseFacts tiny_base();

steps::Datum datum_of(std::vector<int64_t> tokens, float weight = 1);
request::Pass pass_of(std::vector<int64_t> tokens, float weight = 1);

// Equal for equal results, and free of ids.
std::string text_of(const reply::Result& result);

template <class Variant>
testing::AssertionResult is_refused(const Variant& value, Cause cause,
                                    std::initializer_list<std::string_view> parts = {}) {
  const auto* refusal = std::get_if<reply::Refusal>(&value);
  if (refusal == nullptr) return testing::AssertionFailure() << "it was not refused";
  if (refusal->cause != cause) return testing::AssertionFailure() << "another cause: " << refusal->message;
  return mentions(refusal->message, parts);
}

class Simulation {
 public:
  explicit Simulation(const Scratch& folder, Limits limits = {}, steps::BaseFacts base = tiny_base(),
                      uint64_t seed = 1);
  ~Simulation();

  // Each of these runs the actors only until it has its answer.
  steps::Reply call(steps::Request request);
  std::string future_of(steps::Request request);
  reply::Result result_of(const std::string& future);
  reply::Result run(steps::Request request) { return result_of(future_of(std::move(request))); }

  std::string open_session() { return std::get<reply::Id>(call(request::OpenSession{})).id; }
  reply::Result open(decltype(request::OpenModel::from) from);
  std::string open_model() { return std::get<reply::Id>(open(request::NewAdapter{"", {4}, 1})).id; }
  std::string load(const std::string& path, bool with_optimizer = true);
  std::string open_sampler(const std::string& path = "");

  // With the next number of the model or sampler.
  reply::Result use(const std::string& model, What what);
  reply::Result sample(const std::string& sampler, request::Prompt prompt);
  std::string save(const std::string& model, const std::string& name, SaveKind kind = SaveKind::weights);
  // A backward pass and an update. What it returns depends on the weights, gradient, moments and count.
  std::string train(const std::string& model);

  // The reply appears when it has come.
  std::shared_ptr<std::optional<steps::Reply>> post(steps::Request request);
  bool step();
  void settle();
  void pass_time(std::chrono::milliseconds time);

  reply::Overview overview() { return std::get<reply::Overview>(call(request::Survey{})); }
  std::filesystem::path folder_of(const std::string& path) const;
  int64_t scratch_files() const;

  FakeRanks ranks;
  std::string owner = "tinker:one";
  std::string session;
  std::function<void()> before_step;

 private:
  using Letter = std::function<void()>;
  struct Mailbox {
    std::deque<Letter> letters;
    std::function<void()> free_logic;
  };

  template <class Logic, class... Messages>
  void spawn(Address<Messages...>& address, const std::shared_ptr<std::optional<Logic>>& logic);

  std::filesystem::path saves_;
  TemporaryFolder scratch_;
  RandomKey key_;
  steps::front::Time now_;
  bool is_ending_ = false;
  std::list<Mailbox> mailboxes_;
  std::multimap<steps::front::Time, std::pair<Mailbox*, Letter>> delayed_;
  std::list<steps::front::ModelAddress> models_;
  std::list<steps::front::SamplerAddress> samplers_;
  std::map<std::string, int64_t> numbers_;
  spdlog::logger log_{"front"};
  steps::front::Context context_;
};

}  // namespace troupe::test::front
