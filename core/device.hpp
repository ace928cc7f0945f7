// A processor with its memory: the source of buffers and streams.
#pragma once

#include <memory>
#include <string>

#include "core/buffer.hpp"
#include "core/stream.hpp"

namespace troupe {

// Host memory is what the host may read and write while streams copy to and from it.
enum class Memory { device, host };

class Device {
 public:
  virtual ~Device() = default;

  // Zeroed memory. Throws OutOfMemory, naming `purpose`, if there is not enough.
  virtual Buffer allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) = 0;

  // The name labels the stream's track in a trace. The device must outlive the stream.
  virtual std::unique_ptr<Stream> make_stream(std::string name) = 0;
};

}  // namespace troupe
