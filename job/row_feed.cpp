#include "job/row_feed.hpp"

#include "config/compat/foreign_flags.hpp"
#include "core/error.hpp"

namespace troupe {

GivenSettings settings_for_feeding(GivenSettings given) {
  given.emplace("train_sampling_strategy", GivenValue{"sequential", "feeding rows"});
  const Settings settings = parse_settings(given);
  if (settings.max_steps <= 0)
    throw InputError("fed rows need max_steps, since the schedule is fixed before they are counted");
  if (!settings.max_length || settings.max_length == unlimited_length)
    throw InputError("fed rows need max_length, since memory is planned before they are seen");
  const auto refuse_if = [&](bool is_set, const std::string& name, std::string_view reason) {
    if (is_set)
      throw InputError("{} (from {}) does not suit fed rows: {}", name, given.at(name).origin, reason);
  };
  refuse_if(!settings.dataset_name.empty(), "dataset_name", "they take its place, so leave it out");
  refuse_if(!settings.dataset_mixture.empty(), "dataset_mixture", "they take its place, so leave it out");
  refuse_if(settings.train_sampling_strategy != "sequential", "train_sampling_strategy",
            "they keep their order, so shuffle them before feeding");
  refuse_if(settings.packing, "packing", "it needs all rows at once, so turn it off");
  refuse_if(settings.eval_split > 0, "eval_split", "it needs all rows at once, so give eval_dataset_name");
  return given;
}

bool RowFeed::is_closed() const { return over_ || ended_ || (spool_ && rows_ >= spool_->needed().end); }

RowFeed::Answer RowFeed::offer(std::string_view json, bool waits_for_room) {
  std::unique_lock lock(mutex_);
  if (waits_for_room) changed_.wait(lock, [&] { return is_closed() || rows_ < limit_; });
  if (is_closed()) return Answer::closed;
  if (rows_ >= limit_) return Answer::full;
  spool_->add(json);
  rows_ = spool_->rows();
  if ((rows_ - spool_->needed().begin) % global_batch_ == 0) on_change_();
  if (is_closed()) changed_.notify_all();
  return Answer::taken;
}

void RowFeed::end() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(ended_, true) && spool_) on_change_();
  changed_.notify_all();
}

int64_t RowFeed::await_rows() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return spool_ || over_; });
  return rows_;
}

void RowFeed::open(std::unique_ptr<RowSpool> spool, int64_t global_batch, std::function<void()> on_change) {
  const std::lock_guard lock(mutex_);
  spool_ = std::move(spool);
  global_batch_ = global_batch;
  on_change_ = std::move(on_change);
  rows_ = spool_->rows();
  changed_.notify_all();
}

Range RowFeed::make_room(int64_t steps_done) {
  const std::lock_guard lock(mutex_);
  const Range needed = spool_->needed();
  // After a restart the steps go back, but the room stays.
  limit_ = std::max(limit_, std::min(needed.end, needed.begin + (steps_done + steps_ahead) * global_batch_));
  changed_.notify_all();
  return {rows_, is_closed() ? rows_ : std::max(rows_, limit_)};
}

int64_t RowFeed::rows() {
  const std::lock_guard lock(mutex_);
  return rows_;
}

bool RowFeed::has_ended() {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void RowFeed::close(bool finished) {
  const std::lock_guard lock(mutex_);
  if (spool_ && (spool_->is_empty() || (finished && rows_ <= spool_->needed().end))) spool_->remove();
  spool_.reset();
  over_ = true;
  changed_.notify_all();
}

}  // namespace troupe
