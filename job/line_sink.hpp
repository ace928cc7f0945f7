// Hands a logger's lines to a function, one at a time and unformatted.
#pragma once

#include <spdlog/sinks/base_sink.h>

#include <functional>
#include <mutex>
#include <string_view>

namespace troupe {

class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  using Take = std::function<void(spdlog::level::level_enum level, std::string_view text)>;

  explicit LineSink(Take take) : take_(std::move(take)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& line) override {
    take_(line.level, {line.payload.data(), line.payload.size()});
  }
  void flush_() override {}

  const Take take_;
};

}  // namespace troupe
