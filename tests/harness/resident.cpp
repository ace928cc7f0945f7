#include "tests/harness/resident.hpp"

#include <array>
#include <csignal>
#include <future>
#include <list>

#include "core/overloaded.hpp"
#include "core/random.hpp"

namespace troupe::test {
namespace {

namespace request = steps::request;
namespace reply = steps::reply;

constexpr int64_t fewest_fixture_ids = 50;
constexpr std::array loss_names{"cross_entropy", "importance_sampling", "ppo", "cispo"};

void append_numbers(const reply::Result& result, std::vector<double>& numbers) {
  const auto append = [&](const auto& values) {
    numbers.insert(numbers.end(), values.begin(), values.end());
  };
  std::visit(Overloaded{[&](const reply::Scores& scores) {
                          for (const std::vector<float>& row : scores.log_probabilities) append(row);
                          numbers.push_back(scores.loss);
                        },
                        [&](const reply::Updated& updated) { numbers.push_back(updated.gradient_norm); },
                        [&](const reply::Samples& samples) {
                          for (const Completion& completion : samples.sequences) {
                            append(completion.ids);
                            append(completion.log_probabilities);
                          }
                        },
                        [](const reply::Refusal& refusal) { throw std::runtime_error(refusal.message); },
                        [](const auto& /*name*/) {}},
             result);
}

request::Prompt prompt_of_client(int64_t client, int64_t length) {
  request::Prompt prompt{.samples = 1 + client % 3,
                         .max_tokens = 6,
                         .seed = client,
                         .rule = {client % 2 == 0 ? 0.7 : 0, client % 3 * 5, 0.9},
                         .stop_ids = {client}};
  for (int64_t i = 0; i < length; ++i)
    prompt.tokens.push_back(RandomKey(client)[i].below(fewest_fixture_ids));
  return prompt;
}

}  // namespace

Resident::Resident(const std::string& model, const Flags& flags, ResidentOptions room,
                   const Flags& variables) {
  Environment environment = Environment::of_process();
  for (const auto& [name, value] : variables) environment.set(name, value);
  const Flags usual{
      {"model_name_or_path", fixture("models") / model}, {"use_cpu", "true"}, {"cpu_threads", "1"}};
  service_.emplace(
      steps::StepOptions{{given(usual | flags), environment, TROUPE_PROGRAM}, scratch_ / "steps", room}, log_,
      [](const std::exception_ptr& error) { std::rethrow_exception(error); });
}

steps::Reply Resident::call(steps::Request request) {
  const auto promise = std::make_shared<std::promise<steps::Reply>>();
  service_->address().send(
      steps::Call{steps::operator_owner, std::move(request),
                  [promise](steps::Reply answer) { promise->set_value(std::move(answer)); }});
  steps::Reply answer = promise->get_future().get();
  if (const auto* refusal = std::get_if<reply::Refusal>(&answer)) throw std::runtime_error(refusal->message);
  return answer;
}

reply::Result Resident::result_of(const std::string& future) {
  for (int tries = 0; tries < 4; ++tries) {
    const auto outcome = ask<reply::Outcome>(request::Await{future, std::chrono::seconds(30)});
    if (outcome.result) return *outcome.result;
  }
  throw std::runtime_error("there is still no result of " + future);
}

reply::Result Resident::accepted(reply::Result result) {
  if (const auto* refusal = std::get_if<reply::Refusal>(&result)) throw std::runtime_error(refusal->message);
  return result;
}

StepClient::StepClient(Resident& service, LoraShape shape, int64_t seed)
    : service_(service), session_(service.ask<reply::Id>(request::OpenSession{}).id) {
  service.await<reply::Id>(
      service.ask<reply::Future>(request::OpenModel{session_, 0, request::NewAdapter{"", shape, seed}}).id);
}

std::string StepClient::use(decltype(request::UseModel::what) what) {
  return service_.ask<reply::Future>(request::UseModel{session_ + ":train:0", ++requests_, std::move(what)})
      .id;
}

std::string StepClient::sampler() {
  const request::Save save{.kind = steps::SaveKind::sampler_weights, .sampler_number = requests_};
  return service_.await<reply::Saved>(use(save)).sampler;
}

std::string StepClient::sample(const std::string& sampler, request::Prompt prompt) {
  return service_.ask<reply::Future>(request::Sample{sampler, samples_++, std::move(prompt)}).id;
}

request::Pass random_pass(uint64_t seed, int64_t rows, const std::string& loss) {
  request::Pass pass{.loss = loss};
  for (int64_t row = 0; row < rows; ++row) {
    const RandomKey key = RandomKey(seed)[row];
    steps::Datum& datum = pass.data.emplace_back();
    for (int64_t i = 0; i <= key.below(14); ++i) {
      datum.tokens.push_back(key[i][0].below(fewest_fixture_ids));
      datum.targets.push_back(key[i][1].below(fewest_fixture_ids));
      datum.inputs[loss == "cross_entropy" ? "weights" : "advantages"].push_back(
          static_cast<float>(key[i][2].below(5) - 1) / 4);
      if (loss != "cross_entropy")
        datum.inputs["logprobs"].push_back(static_cast<float>(-4 - key[i][3].uniform()));
    }
  }
  return pass;
}

AdamStep descent(double rate) {
  constexpr double floor = 1e6;
  return {.learning_rate = rate * floor, .beta1 = 0, .beta2 = 0, .epsilon = floor};
}

std::vector<std::vector<double>> client_results(Resident& service, int64_t clients, Company company) {
  std::list<StepClient> all;
  for (int64_t client = 0; client < clients; ++client)
    all.emplace_back(service, LoraShape{1 + 7 * client % 11, client != 1, client % 4 != 3, client != 2},
                     client);
  std::optional<StepClient> spoilt;
  std::string spoilt_sampler;
  if (company == Company::together) {
    spoilt.emplace(service, LoraShape{3}, 0).use(random_pass(0, 2, loss_names[0]));
    spoilt->use(AdamStep{.learning_rate = 1e30, .weight_decay = 1e30});
    spoilt_sampler = spoilt->sampler();
  }

  std::vector<std::vector<std::string>> futures(clients);
  const auto each_client = [&](const std::function<std::string(int64_t, StepClient&)>& submit) {
    for (int64_t client = 0; StepClient & own : all) {
      futures[client].push_back(submit(client, own));
      if (company == Company::alone) service.result_of(futures[client].back());
      ++client;
    }
  };
  // While a rank stands still, requests pile up.
  const auto signal_rank = [&](int signal) {
    if (company == Company::together) ::kill(static_cast<pid_t>(service.ranks().processes.at(0)), signal);
  };
  signal_rank(SIGSTOP);
  for (uint64_t part = 0; part < 5; ++part) {
    if (spoilt) spoilt->use(random_pass(part, 1, loss_names[0]));
    each_client([&](int64_t client, StepClient& own) {
      request::Pass pass = random_pass(10 * client + part, 1 + (client + part) % 4, loss_names[client % 4]);
      pass.backward = part < 4;
      return own.use(pass);
    });
    if (part % 2 == 1) each_client([](int64_t, StepClient& own) { return own.use(descent(1e-3)); });
  }
  signal_rank(SIGCONT);
  std::vector<std::string> samplers;
  for (StepClient& own : all) samplers.push_back(own.sampler());
  for (const int64_t length : {1, 7, 18}) {
    if (spoilt) spoilt->sample(spoilt_sampler, prompt_of_client(0, length));
    each_client([&](int64_t client, StepClient& own) {
      return own.sample(samplers[client], prompt_of_client(client, length));
    });
  }

  std::vector<std::vector<double>> numbers(clients);
  for (int64_t client = 0; client < clients; ++client) {
    for (const std::string& future : futures[client])
      append_numbers(service.result_of(future), numbers[client]);
  }
  return numbers;
}

}  // namespace troupe::test
