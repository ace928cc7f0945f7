// Checks submitted jobs. That reads files, and may take long, so each checker has a thread of its own.
#pragma once

#include "actors/service/job_host.hpp"
#include "actors/service/protocol.hpp"

namespace troupe::service {

// Throws InputError.
CheckedJob check_job(const message::Submit& submit, const JobHost& host);

class Checker {
 public:
  Checker(const JobHost& host, Responder& responder, const SchedulerAddress& scheduler)
      : host_(host), responder_(responder), scheduler_(scheduler) {}

  // A Checker has no mutable state, so one object can serve several actors.
  void on(message::Check check) const;

 private:
  const JobHost& host_;
  Responder& responder_;
  const SchedulerAddress& scheduler_;
};

}  // namespace troupe::service
