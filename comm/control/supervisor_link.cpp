#include "comm/control/supervisor_link.hpp"

#include <algorithm>

namespace troupe {

SupervisorLink::SupervisorLink(const std::string& endpoint, int64_t rank)
    : rank_(rank),
      channel_(
          Channel::connect(endpoint, rank, [this](int64_t, const std::string& frame) { receive(frame); })) {}

void SupervisorLink::receive(const std::string& frame) {
  control::Order order = control::decode_order(frame);
  const std::lock_guard lock(mutex_);
  if (std::holds_alternative<control::Pause>(order) || std::holds_alternative<control::StopAfter>(order) ||
      std::holds_alternative<control::AfterEvaluation>(order) ||
      std::holds_alternative<control::Fed>(order) || std::holds_alternative<control::Scored>(order) ||
      std::holds_alternative<control::TakeSnapshot>(order) ||
      std::holds_alternative<control::TenantOrder>(order)) {
    if (on_steering_) on_steering_(order);
    return;
  }
  orders_.push_back(std::move(order));
  arrived_.notify_all();
}

template <class Order>
Order SupervisorLink::await() {
  const auto find = [&] {
    return std::ranges::find_if(
        orders_, [](const control::Order& order) { return std::holds_alternative<Order>(order); });
  };
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return find() != orders_.end(); });
  const auto found = find();
  Order order = std::get<Order>(std::move(*found));
  orders_.erase(found);
  return order;
}

void SupervisorLink::report(const control::Report& report) { channel_->send(rank_, control::encode(report)); }

control::Assignment SupervisorLink::ask_for_assignment() {
  report(control::Hello{});
  return await<control::Assignment>();
}

void SupervisorLink::announce(const control::Trying& trying) {
  report(trying);
  await<control::Noted>();
}

void SupervisorLink::await_dismissal() { await<control::Dismiss>(); }

void SupervisorLink::on_steering(std::function<void(const control::Order&)> handler) {
  const std::lock_guard lock(mutex_);
  on_steering_ = std::move(handler);
}

void SupervisorLink::put(const std::string& key, const std::string& value) {
  report(control::PutKey{key, value});
}

std::string SupervisorLink::get(const std::string& key) {
  report(control::GetKey{key});
  return await<control::KeyValue>().value;
}

std::vector<std::string> SupervisorLink::get_all(const std::string& name, int64_t count) {
  report(control::GetKey{name, count});
  return await<control::KeyValue>().values;
}

}  // namespace troupe
