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

  static Ticket tickets_for(const control::TenantOrder& order, const Mesh& mesh);

  void on(message::AdapterOrder order);
  void on(const message::AdaptersReturned& returned);
  void on(const message::CollectiveEnqueued& enqueued);

 private:
  struct Adapter {
    const AdapterLayout& layout;
    AdapterMemory memory;
  };

  void advance();
  // Returns false while it waits for a message.
  bool carry_out(message::AdapterOrder& order);
  void open(const control::TenantOrder& order);
  void lend(const control::TenantOrder& order);
  PassTenant tenant_for(const TenantRows& rows) const;
  std::vector<TenantRows> rows_at_experts(const control::TenantOrder& order) const;
  bool update(const control::TenantOrder& order, Ticket& ticket);
  void save(const control::TenantOrder& order);
  void answer(const control::TenantOrder& order, const std::function<void()>& work);

  const AdapterLayout& layout_for(LoraShape shape);
  kernel::StepTotals* totals() const { return totals_.view().as<kernel::StepTotals>(); }
  View squared_norm() const { return View::vector(&totals()->squared_norm, DType::f64, 1); }
  // The elements that this rank counts in the norm and writes to files. Each is counted on one rank.
  std::vector<Range> counted(const AdapterLayout& layout) const;
  std::array<KernelCall, 2> update_calls(const Adapter& adapter, View block, const AdamStep& step) const;

  const Tape& tape_;
  const Mesh& mesh_;
  const int64_t rank_;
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
  size_t sums_done_ = 0;  // Of the update in progress.
};

}  // namespace troupe
