// own_actors MODEL OUTPUT_DIR: an actor of the app's own spawns a job, and sends each row once the last is
// taken.
#include <caf/actor_system_config.hpp>
#include <iostream>
#include <troupe/job_actor.hpp>

namespace {

struct Teacher {
  Teacher() = default;  // CAF would pass an aggregate the actor as its first member.

  troupe::JobActor job;
  int64_t rows = 0;
};
using Self = troupe::JobListener::stateful_pointer<Teacher>;

void send_next_row(Self self) {
  const int64_t number = self->state.rows++ % 10;
  const troupe::Row row =
      troupe::Row::text(std::to_string(number) + " comes before " + std::to_string(number + 1));
  self->request(self->state.job, caf::infinite, row)
      .then(
          [self](const troupe::RowReceipt& receipt) {
            if (receipt.state == troupe::RowReceipt::State::taken) return send_next_row(self);
            if (receipt.state == troupe::RowReceipt::State::refused) std::cerr << receipt.message << '\n';
            self->send(self->state.job, troupe::EndRows{});
          },
          // The job's actor has quit, and its last event says why.
          [](const caf::error&) {});
}

troupe::JobListener::behavior_type teacher(Self self, troupe::JobOptions options,
                                           troupe::event::Ended* outcome) {
  self->state.job = troupe::spawn_job(self->system(), std::move(options), self);
  send_next_row(self);
  return {[self, outcome](const troupe::JobUpdate& update) {
    if (const auto* step = std::get_if<troupe::event::Step>(&update))
      std::cout << "step " << step->step << ": loss " << step->loss << '\n';
    if (const auto* ended = std::get_if<troupe::event::Ended>(&update)) {
      *outcome = *ended;
      self->quit();
    }
  }};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw troupe::Refusal("usage: own_actors MODEL OUTPUT_DIR");
  troupe::JobOptions options;
  options.settings = {{"model_name_or_path", argv[1]},
                      {"output_dir", argv[2]},
                      {"max_steps", "20"},
                      {"max_length", "32"},
                      {"learning_rate", "1e-3"}};
  options.feeds_rows = true;

  // CAF's default scheduler polls, which would take cores from the ranks.
  caf::actor_system_config config;
  config.set("scheduler.policy", caf::atom("sharing"));
  caf::actor_system system(config);
  troupe::event::Ended ended;
  system.spawn(teacher, options, &ended);
  system.await_all_actors_done();

  if (!ended.succeeded()) throw std::runtime_error(ended.message);
  std::cout << "The model is in " << argv[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
