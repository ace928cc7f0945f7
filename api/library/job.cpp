#include <csignal>
#include <future>
#include <thread>
#include <troupe/job.hpp>

#include "actors/supervisor/run_job.hpp"
#include "api/library/app_observer.hpp"
#include "api/library/app_request.hpp"
#include "core/error.hpp"
#include "job/row_feed.hpp"

namespace troupe {
namespace {

template <class Work>
auto with_public_errors(Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw Refusal(error.what());
  }
}

// Threads inherit this. The app's handlers then never run on the job's threads, and a broken pipe there is an
// error.
void block_signals() {
  sigset_t all;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&all, fault);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace

class Job::Run {
 public:
  explicit Run(const JobOptions& options)
      : request_(request_of(options)), observer_(options, parse_settings(request_.settings).log_level) {
    if (options.feeds_rows) request_.feed = &feed_;
    std::packaged_task<event::Ended(std::stop_token)> task([this](std::stop_token stop) {
      block_signals();
      request_.stop = std::move(stop);
      return announce(train());
    });
    ended_ = task.get_future();
    thread_ = std::jthread(std::move(task));
  }

  RowFeed& feed() {
    if (request_.feed == nullptr)
      throw Refusal("this job reads dataset_name; set feeds_rows to feed it rows");
    return feed_;
  }

  void cancel() { thread_.request_stop(); }
  event::Ended wait() const { return std::shared_future(ended_).get(); }

 private:
  event::Ended train() {
    using State = event::Ended::State;
    try {
      const JobResult result = run_job(request_, observer_);
      return {State::succeeded, "",
              result.steps,     result.train_loss,
              result.eval_loss, std::string(name_of(result.dtype)),
              result.slow_calls};
    } catch (const JobStopped&) {
      return {State::cancelled, "", observer_.steps_done()};
    } catch (const InputError& error) {
      return {State::refused, error.what(), observer_.steps_done()};
    } catch (const std::exception& error) {
      return {State::failed, error.what(), observer_.steps_done()};
    } catch (...) {
      return {State::failed, "a callback threw something that is not a std::exception",
              observer_.steps_done()};
    }
  }

  // It is too late for a callback to fail the job, so its exception goes to wait().
  event::Ended announce(event::Ended ended) {
    feed_.close(false);
    observer_.tell(ended);
    return ended;
  }

  RowFeed feed_;
  JobRequest request_;
  AppObserver observer_;
  std::shared_future<event::Ended> ended_;
  std::jthread thread_;  // Last, so that it ends first.
};

Job::Job(JobOptions options)
    : run_(with_public_errors([&] { return std::make_unique<Run>(std::move(options)); })) {}
Job::Job(Job&&) noexcept = default;
Job& Job::operator=(Job&&) noexcept = default;
Job::~Job() = default;

bool Job::feed(const Row& row) {
  return with_public_errors([&] { return run_->feed().offer(row.json, true); }) == RowFeed::Answer::taken;
}

Job::Fed Job::try_feed(const Row& row) {
  const RowFeed::Answer answer = with_public_errors([&] { return run_->feed().offer(row.json, false); });
  if (answer == RowFeed::Answer::taken) return Fed::taken;
  return answer == RowFeed::Answer::full ? Fed::full : Fed::closed;
}

int64_t Job::rows_fed() { return run_->feed().await_rows(); }
void Job::end_rows() { run_->feed().end(); }
void Job::cancel() { run_->cancel(); }
event::Ended Job::wait() { return run_->wait(); }

}  // namespace troupe
