// Owns the step service's adapters on one rank, with their gradients and moments. It lends them to compute
// for a pass, and updates them on a stream of its own, beside other tenants' passes.
//
// Every data rank has all of them, and its own part of each gradient until an update sums those.
#pragma once

#include "actors/rank/adapter_store.hpp"
#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "model/plan/adapter_memory.hpp"

namespace troupe {

class AdapterOwner {
 public:
  using Report = std::function<void(const control::Report&)>;

  // Idle adapters' files go into `folder`. Any thread may call `report`.
  AdapterOwner(const RankPlan& plan, const Mesh& mesh, int64_t rank, const std::filesystem::path& folder,
               Device& device, Kernels& kernels, Stream& stream, const Directory& directory, Report report);

  static Ticket tickets_for(const control::TenantOrder& order, const Sharding& sharding);

  void on(message::AdapterOrder order);
  void on(const message::AdaptersReturned& returned);
  void on(const message::CollectiveEnqueued& enqueued);

 private:
  struct Adapter {
    const AdapterLayout& layout;
    AdapterMemory memory;
  };

  // An update sums these in turn.
  enum class Sum { replicas, gradient, norm, none };

  void advance();
  // Returns false while it waits for a message.
  bool carry_out(message::AdapterOrder& order);
  void open(const control::TenantOrder& order);
  void lend(const control::TenantOrder& order);
  bool update(const control::TenantOrder& order, Ticket& ticket);
  void save(const control::TenantOrder& order);
  void answer(const control::TenantOrder& order, const std::function<void()>& work);

  const AdapterLayout& layout_for(LoraShape shape);
  kernel::StepTotals* totals() const { return totals_.view().as<kernel::StepTotals>(); }
  View squared_norm() const { return View::vector(&totals()->squared_norm, DType::f64, 1); }
  KernelCall measure_call(const Adapter& adapter, View block) const;
  std::array<KernelCall, 2> update_calls(const Adapter& adapter, View block, const AdamStep& step) const;

  const Tape& tape_;
  const Axis tensor_;
  const Axis data_;  // With the sequence ranks.
  const int64_t turn_;
  Kernels& kernels_;
  Stream& stream_;
  const Directory& directory_;
  const Report report_;
  AdapterStore store_;
  Buffer totals_;
  Buffer host_states_;  // A kernel::UpdateState for each order in flight.

  std::map<LoraShape, AdapterLayout> layouts_;
  std::map<AdapterId, Adapter> adapters_;  // The base alone has no entry.
  std::deque<message::AdapterOrder> orders_;
  std::vector<AdapterId> lent_;
  bool is_waiting_ = false;
  Sum next_sum_ = Sum::replicas;
};

}  // namespace troupe
