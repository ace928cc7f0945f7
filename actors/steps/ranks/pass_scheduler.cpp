#include "actors/steps/ranks/pass_scheduler.hpp"

#include "core/error.hpp"
#include "model/plan/adapter_memory.hpp"

namespace troupe::steps {
namespace {

using OrderKind = control::TenantOrder::Kind;

}  // namespace

void PassScheduler::Job::finish(work::Result result) {
  if (work.done) std::exchange(work.done, nullptr)(std::move(result));
}

PassScheduler::PassScheduler(Base base, const Address<LingeringOver>& self,
                             const BaseSupervisorAddress& supervisor, RanksBoard& board)
    : base_(std::move(base)),
      self_(self),
      supervisor_(supervisor),
      board_(board),
      sampling_(std::in_place, base_.sampler, base_.limits, base_.tokenizer) {}

void PassScheduler::on(Work work) {
  if (const auto* open = std::get_if<work::Open>(&work.task)) adapters_[work.adapter].start = open->start;
  if (std::holds_alternative<work::Close>(work.task)) return close(std::move(work));
  const auto found = adapters_.find(work.adapter);
  if (found == adapters_.end()) return work.done(work::Lost{});
  Adapter& adapter = found->second;
  if (adapter.failure) return work.done(work::Failed{*adapter.failure});
  busy_.insert(work.adapter);
  Job& job = *adapter.queue.emplace_back(std::make_shared<Job>(Job{std::move(work), arrivals_++}));
  if (const auto* score = std::get_if<work::Score>(&job.work.task)) {
    job.slices = slices_of(*score->rows, base_.limits);
    job.scores.log_probabilities.resize(score->rows->size());
  }
  advance();
}

void PassScheduler::close(Work work) {
  if (const auto closed = adapters_.extract(work.adapter)) {
    for (const Order& order : orders_) {
      for (const Share& share : order.shares) {
        if (share.job->work.adapter == work.adapter) share.job->finish(work::Lost{});
      }
    }
    for (const SharedJob& job : closed.mapped().queue) job->finish(work::Lost{});
    sampling_->drop(work.adapter);
    busy_.erase(work.adapter);
    closing_.push_back(std::make_shared<Job>(Job{{work.adapter, {}, work::Close{}}}));
  }
  work.done(work::Done{});
  advance();
}

void PassScheduler::on(RanksReady ready) {
  attempt_ = ready.attempt;
  advance();
}

// Ranks that never got ready have lost nothing.
void PassScheduler::on(RanksLost /*lost*/) {
  if (!std::exchange(attempt_, std::nullopt)) return;
  for (const Order& order : std::exchange(orders_, {})) {
    for (const Share& share : order.shares) share.job->finish(work::Lost{});
  }
  for (const auto& [id, adapter] : std::exchange(adapters_, {})) {
    for (const SharedJob& job : adapter.queue) job->finish(work::Lost{});
  }
  sampling_->drop();
  sampling_.emplace(base_.sampler, base_.limits, base_.tokenizer);
  busy_.clear();
  closing_.clear();
  expected_.clear();
  board_.change([](reply::RanksInfo& info) {
    info.adapters_on_device = info.adapters_on_host = info.adapters_on_disk = 0;
  });
}

void PassScheduler::advance() {
  for (; has_room() && !closing_.empty(); closing_.pop_front())
    send({.kind = OrderKind::close, .adapter = closing_.front()->work.adapter}, {{closing_.front()}});
  do {
    std::erase_if(busy_, [this](AdapterId id) {
      order_steps(adapters_.at(id));
      return adapters_.at(id).queue.empty();
    });
  } while (has_room() && order_pass());
}

void PassScheduler::order_steps(Adapter& adapter) {
  while (has_room() && !adapter.is_opening && !adapter.queue.empty() &&
         order_step(adapter, adapter.queue.front())) {
    adapter.is_opening = std::holds_alternative<work::Open>(adapter.queue.front()->work.task);
    adapter.queue.pop_front();
  }
}

bool PassScheduler::order_step(const Adapter& adapter, const SharedJob& job) {
  const work::Task& task = job->work.task;
  const AdapterId id = job->work.adapter;
  if (std::holds_alternative<work::Score>(task)) return false;
  // These hold up every pass, and cost no tokens. So a client has one at a time.
  const auto is_own_file_work = [&](const Order& order) {
    return (order.kind == OrderKind::open || order.kind == OrderKind::save) &&
           order.shares.front().job->work.client == job->work.client;
  };
  if ((std::holds_alternative<work::Open>(task) || std::holds_alternative<work::Save>(task)) &&
      std::ranges::any_of(orders_, is_own_file_work))
    return false;
  if (std::holds_alternative<work::Open>(task)) {
    send({.kind = OrderKind::open, .adapter = id, .start = adapter.start}, {{job}});
  } else if (const auto* step = std::get_if<AdamStep>(&task)) {
    send({.kind = OrderKind::update, .adapter = id, .step = *step}, {{job}});
  } else if (const auto* save = std::get_if<work::Save>(&task)) {
    try {
      SafetensorsFile::create(save->file, base_.tensors(adapter.start.shape, save->with_moments),
                              save->metadata);
      send({.kind = OrderKind::save, .adapter = id, .file = save->file}, {{job}});
    } catch (const std::runtime_error& error) {
      job->finish(work::Failed{error.what()});
    }
  } else {
    sampling_->add(std::move(job->work), AdapterMemory::pool_ranks_of(adapter.start));
  }
  return true;
}

bool PassScheduler::order_pass() {
  const auto count = [this](OrderKind kind) { return std::ranges::count(orders_, kind, &Order::kind); };
  const int64_t sampling = count(OrderKind::sample);
  if (sampling + count(OrderKind::forward) + count(OrderKind::forward_backward) >= rounds_in_flight)
    return false;

  std::vector<Adapter*> waiting;
  for (const AdapterId id : busy_) {
    Adapter& adapter = adapters_.at(id);
    if (!adapter.is_opening && !adapter.queue.front()->slices.empty()) waiting.push_back(&adapter);
  }
  const auto claim = [this](const Adapter* adapter) {
    return std::pair(turns_.served(adapter->queue.front()->work.client), adapter->queue.front()->arrival);
  };
  std::ranges::sort(waiting, {}, claim);
  const std::optional<std::string> sampler = sampling_->neediest(turns_);
  if (!sampler || (!waiting.empty() && claim(waiting.front()).first < turns_.served(*sampler)))
    return !waiting.empty() && order_scoring(waiting);
  // A sampling pass needs the tokens of the one before.
  if (sampling > 0) return false;
  turns_.begin_turn_of(*sampler);
  send(sampling_->next_pass(turns_), {});
  return true;
}

// Each adapter adds a slice in turn, for as long as any fits.
bool PassScheduler::order_scoring(const std::vector<Adapter*>& waiting) {
  struct Cursor {
    const Adapter* adapter;
    size_t job;
    size_t slice;
  };
  std::vector<Cursor> cursors;
  cursors.reserve(waiting.size());
  for (const Adapter* adapter : waiting) cursors.push_back({adapter, 0, adapter->queue.front()->ordered});
  SharedPass pass(base_.limits);
  std::vector<Share> shares;
  const auto add_next = [&](Cursor& cursor) {
    const SharedJob& job = cursor.adapter->queue[cursor.job];
    if (job->slices.empty()) return false;
    const auto starts = pass.add(job->work.adapter, AdapterMemory::pool_ranks_of(cursor.adapter->start),
                                 std::get<work::Score>(job->work.task), job->slices[cursor.slice]);
    if (!starts) return false;
    shares.push_back({job, cursor.slice, *starts});
    if (++cursor.slice == job->slices.size()) cursor = {cursor.adapter, cursor.job + 1, 0};
    return cursor.job < cursor.adapter->queue.size();
  };
  while (!cursors.empty()) {
    for (Cursor cursor : std::exchange(cursors, {})) {
      if (add_next(cursor)) cursors.push_back(cursor);
    }
  }

  // While the ranks work for others, those may soon have rows to add to a small pass.
  const auto is_for_others = [&](const Order& order) {
    if (order.kind == OrderKind::open || order.kind == OrderKind::save || order.kind == OrderKind::close)
      return false;
    return std::ranges::any_of(
        order.shares, [&](const Share& share) { return !pass.adapters().contains(share.job->work.adapter); });
  };
  const bool lingers = orders_.empty() && !std::ranges::includes(pass.adapters(), expected_);
  if (!pass.is_worth_running() && (lingers || std::ranges::any_of(orders_, is_for_others))) return false;

  turns_.begin_turn_of(shares.front().job->work.client);
  for (const auto& [job, slice, starts] : shares) {
    turns_.charge(job->work.client, job->slices[slice].tokens());
    if (++job->ordered == job->slices.size()) adapters_.at(job->work.adapter).queue.pop_front();
  }
  send(pass.order(), std::move(shares));
  return true;
}

void PassScheduler::send(control::TenantOrder order, std::vector<Share> shares) {
  std::set<AdapterId> adapters;
  for (const std::vector<TenantRows>& turn : order.tenants) {
    for (const TenantRows& rows : turn) adapters.insert(rows.adapter);
  }
  board_.change([&](reply::RanksInfo& info) {
    info.passes += order.is_pass() ? 1 : 0;
    info.shared_passes += adapters.size() > 1 ? 1 : 0;
  });
  order.number = first_number_ + std::ssize(orders_);
  orders_.push_back({order.kind, std::move(shares), {}, base_.now()});
  supervisor_.send(OrderForRanks{attempt_.value(), control::encode(control::Order(std::move(order)))});
}

void PassScheduler::on(RankAnswered answered) {
  if (const std::optional<control::AdapterCounts> counts = answered.result.adapters;
      counts && answered.rank == 0) {
    board_.change([&](reply::RanksInfo& info) {
      info.adapters_on_device = counts->on_device;
      info.adapters_on_host = counts->on_host;
      info.adapters_on_disk = counts->on_disk;
    });
  }
  Order& order = orders_.at(answered.result.number - first_number_);
  order.answers[answered.rank] = std::move(answered.result);
  if (std::ssize(orders_.front().answers) < base_.ranks) return;
  for (; !orders_.empty() && std::ssize(orders_.front().answers) == base_.ranks; ++first_number_) {
    conclude(orders_.front());
    orders_.pop_front();
  }
  if (orders_.empty() && !expected_.empty()) linger();
  advance();
}

// A client that waits for each result answers it at once. Waiting for that costs a thirtieth of a pass at
// most, and saves it a pass of its own.
void PassScheduler::linger() {
  using std::chrono::milliseconds;
  const milliseconds time =
      std::min(std::chrono::duration_cast<milliseconds>(last_pass_time_ / 30), milliseconds(20));
  if (time.count() == 0) return expected_.clear();
  self_.send(LingeringOver{first_number_}, time);
}

void PassScheduler::on(LingeringOver over) {
  if (over.next_order != first_number_) return;
  expected_.clear();
  advance();
}

void PassScheduler::conclude(const Order& order) {
  if (order.kind == OrderKind::sample) return sampling_->take(order.answers.at(0).drawn);
  if (order.kind == OrderKind::forward || order.kind == OrderKind::forward_backward)
    return conclude_scoring(order);
  Job& job = *order.shares.front().job;
  if (order.kind == OrderKind::update) return job.finish(reply::Updated{order.answers.at(0).gradient_norm});
  std::string error;
  for (const auto& [rank, answer] : order.answers) error = error.empty() ? answer.error : error;
  job.finish(error.empty() ? work::Result(work::Done{}) : work::Failed{error});
  if (order.kind == OrderKind::open) conclude_opening(job, error);
}

void PassScheduler::conclude_opening(const Job& job, const std::string& error) {
  const auto found = adapters_.find(job.work.adapter);
  if (found == adapters_.end()) return;
  Adapter& adapter = found->second;
  adapter.is_opening = false;
  if (error.empty()) return;
  adapter.failure = error;
  for (const SharedJob& later : std::exchange(adapter.queue, {})) later->finish(work::Failed{error});
}

// A turn's sequence ranks have its targets in the order of their numbers.
void PassScheduler::conclude_scoring(const Order& order) {
  last_pass_time_ = base_.now() - order.sent;
  expected_.clear();
  for (const Share& share : order.shares) expected_.insert(share.job->work.adapter);
  std::vector<std::vector<float>> turns(base_.limits.data_ranks);
  for (const auto& [rank, answer] : order.answers) {
    std::vector<float>& turn = turns[rank * base_.limits.data_ranks / base_.ranks];
    turn.insert(turn.end(), answer.log_probabilities.begin(), answer.log_probabilities.end());
  }
  for (const auto& [job, slice, starts] : order.shares) {
    const auto& request = std::get<work::Score>(job->work.task);
    for (size_t index = 0; index < starts.size(); ++index) {
      const Slice::Piece& piece = job->slices[slice].pieces[index];
      TROUPE_ASSERT(starts[index] + piece.tokens <= std::ssize(turns[piece.turn]));
      auto next = turns[piece.turn].begin() + starts[index];
      for (const int64_t row : piece.rows) {
        const auto first = std::exchange(next, next + std::ssize((*request.rows)[row].tokens));
        job->scores.log_probabilities[row].assign(first, next);
      }
    }
    if (++job->answered < job->slices.size()) continue;
    job->scores.loss = loss_of(request, job->scores.log_probabilities);
    job->finish(std::move(job->scores));
  }
}

}  // namespace troupe::steps
