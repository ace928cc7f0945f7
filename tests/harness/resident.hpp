// A step service in the test's process, with real ranks, and clients that use it through its calls.
#pragma once

#include <spdlog/logger.h>

#include "actors/steps/step_service.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

class Resident {
 public:
  // `model` is one of the fixtures. `variables` are added to the ranks' environment.
  Resident(const std::string& model, const Flags& flags, ResidentOptions room = {},
           const Flags& variables = {});

  // Both throw for a refusal.
  template <class Reply>
  Reply ask(steps::Request request) {
    return std::get<Reply>(call(std::move(request)));
  }
  template <class Result>
  Result await(const std::string& future) {
    return std::get<Result>(accepted(result_of(future)));
  }

  steps::reply::Result result_of(const std::string& future);
  steps::reply::RanksInfo ranks() { return ask<steps::reply::Overview>(steps::request::Survey{}).ranks; }

 private:
  steps::Reply call(steps::Request request);
  static steps::reply::Result accepted(steps::reply::Result result);

  Scratch scratch_;
  spdlog::logger log_{"silent"};
  std::optional<steps::StepService> service_;
};

// A session with one model. Its calls return futures.
class StepClient {
 public:
  StepClient(Resident& service, LoraShape shape, int64_t seed);

  std::string use(decltype(steps::request::UseModel::what) what);
  // Waits until the model's present weights are a sampler's.
  std::string sampler();
  std::string sample(const std::string& sampler, steps::request::Prompt prompt);

 private:
  Resident& service_;
  const std::string session_;
  int64_t requests_ = 0;
  int64_t samples_ = 0;
};

// Random rows of 1 to 14 tokens with the inputs that the loss takes, some of them zero.
steps::request::Pass random_pass(uint64_t seed, int64_t rows, const std::string& loss);

// An update that is nearly plain gradient descent, so that it shows a gradient's scale.
AdamStep descent(double rate);

// All the numbers that each client gets from training, scoring and sampling with its own rank, loss and
// rules. Clients that work together have all of their requests pending at once, beside one whose weights are
// not finite.
enum class Company { alone, together };
std::vector<std::vector<double>> client_results(Resident& service, int64_t clients, Company company);

}  // namespace troupe::test
