// Faults for an elastic job under `troupe serve`, which must bring it to its end with no help.
#include <csignal>

#include "comm/control/service_client.hpp"
#include "core/error.hpp"
#include "tests/api/soak/broken_run.hpp"

namespace troupe::test {
namespace {

class ServedRun final : public BrokenRun {
 public:
  using BrokenRun::BrokenRun;

  void run() override {
    const int64_t all_slots = slots_ = std::stoll(plan_.job.at("num_processes"));
    start_service();
    job_id_ =
        ask({{"op", "submit"}, {"job", plan_.job | Flags{{"output_dir", site_.output()}}}}).at("job_id");
    using enum Fault;
    while (plan_.faults > 0 && !has_ended()) {
      inject_one_of({kill_rank, freeze_rank, fail_rank_writes, kill_rank_twice, resize_service,
                     resize_service, resize_service, resize_service, resize_service, kill_service,
                     terminate_service});
    }
    // Half of the jobs end on the ranks that they have.
    if (draw(2) == 0) resize(all_slots);
    await_end();
    if (state_ != "succeeded") throw RunError("{}", ask({{"op", "status"}, {"job_id", job_id_}}).dump());
  }

 private:
  Json ask(const Json& request) {
    Json reply = client_->ask(request);
    if (reply.at("ok") != true) throw RunError("{} got {}", request.dump(), reply.dump());
    return reply;
  }

  void start_service() {
    const std::filesystem::path state = site_ / "state";
    service_.emplace(Words{"serve", "--use_cpu", "--no_dashboard", "--state_dir", state, "--slots",
                           std::to_string(slots_)},
                     fault_variables());
    client_.emplace(service_endpoint_in(state));
    phase_ = Phase::starting;
  }

  std::string take_log() override {
    const Json reply = ask({{"op", "events"}, {"job_id", job_id_}, {"after", cursor_}});
    cursor_ = reply.at("cursor");
    if (reply.at("more") == false) state_ = reply.at("state");
    std::string log;
    for (const Json& event : reply.at("events")) {
      if (event.at("kind") == "log") log += event.at("text").get<std::string>() + "\n";
      if (event.at("kind") == "step") log += fmt::format("step {}\n", event.at("step").get<int64_t>());
      if (event.at("kind") == "state") log += event.dump() + "\n";
    }
    return log;
  }

  bool has_ended() override { return state_ != "queued" && state_ != "running"; }

  std::vector<RankProcess> ranks() override { return ranks_of(*service_); }

  void inject(Fault fault) override {
    if (fault <= Fault::kill_rank_twice) return inject_into_rank(fault);
    const std::vector<RankProcess> present = ranks();
    if (present.empty()) return;
    hit(fault);
    if (fault == Fault::resize_service) {
      // Any other number up to num_processes.
      const int64_t most = std::stoll(plan_.job.at("num_processes"));
      return resize(1 + (slots_ + draw(most - 1)) % most);
    }
    ::kill(service_->id(), fault == Fault::kill_service ? SIGKILL : SIGTERM);
    std::filesystem::remove(site_ / "hold");
    if (!service_->ends_within(std::chrono::minutes(1))) throw RunError("the service does not end");
    const Ended ended = service_->wait();
    if (fault == Fault::terminate_service && ended.status != 0)
      throw RunError("the service ended with {}: {}", ended.status, ended.messages);
    start_service();
    for (const RankProcess& rank : present) {
      if (!ends(rank.id)) throw RunError("process {} outlasts the service", rank.id);
    }
  }

  void resize(int64_t slots) {
    transcript_ += fmt::format(">>> {} slots\n", slots);
    // A job that starts on fewer slots need not say that it goes on with them.
    may_have_changed_layout_ = may_have_changed_layout_ || slots != slots_;
    slots_ = slots;
    ask({{"op", "resize"}, {"slots", slots}});
  }

  std::optional<Running> service_;
  std::optional<ServiceClient> client_;
  int64_t slots_ = 0;
  int64_t job_id_ = 0;
  int64_t cursor_ = 0;
  std::string state_ = "queued";
};

}  // namespace

std::unique_ptr<BrokenRun> served_run(RunPlan plan, Site& site, Tally& tally) {
  return std::make_unique<ServedRun>(std::move(plan), site, tally);
}

}  // namespace troupe::test
