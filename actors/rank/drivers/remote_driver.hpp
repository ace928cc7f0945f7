// The driver of the step service's ranks. Its commands are the service's orders, which all ranks get alike.
#pragma once

#include "actors/rank/drivers/driver.hpp"
#include "actors/rank/lane.hpp"

namespace troupe {

class RemoteDriver final : public Driver {
 public:
  bool has_commands_left() const override { return true; }
  double learning_rate(int64_t /*updates_made*/) const override { return 0; }

  using Driver::obey;
  void obey(const std::shared_ptr<const control::TenantOrder>& order) override {
    using Kind = control::TenantOrder::Kind;
    Command& command = commands_.emplace_back(Command{.order = order});
    if (!order->is_pass()) return;
    command.work = order->kind == Kind::sample    ? Command::Work::sample
                   : order->kind == Kind::forward ? Command::Work::forward
                                                  : Command::Work::forward_backward;
    command.give(order->batches, std::ssize(order->batches.turns));
  }

  std::optional<Command> next(std::optional<int64_t> /*rows_fed*/) override { return take(commands_); }

 private:
  std::deque<Command> commands_;
};

}  // namespace troupe
