// Writes to standard error from a thread of its own, so that a pipe that nobody reads stalls nothing.
#pragma once

#include <memory>
#include <string>

namespace troupe {

class ErrorOutput {
 public:
  ErrorOutput();
  ErrorOutput(const ErrorOutput&) = delete;
  ErrorOutput& operator=(const ErrorOutput&) = delete;

  // Waits for what is queued, for as long as the reader takes some each second.
  ~ErrorOutput();

  // Never blocks. Past a mebibyte of waiting text the oldest is dropped, and a line says so.
  void write(std::string text);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // The thread shares it, since it may have to be left behind.
};

}  // namespace troupe
